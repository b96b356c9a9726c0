from aotgemm.cli import main

main(prog_name="aotgemm")
