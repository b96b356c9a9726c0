use std::{env, path::PathBuf};

fn main() {
    let setting = |name: &str, usual: &str| {
        println!("cargo:rerun-if-env-changed={name}");
        let path = PathBuf::from(env::var(name).unwrap_or(usual.into()));
        std::path::absolute(path).unwrap().display().to_string()
    };

    // The static archive needs nothing but libc, so the program has no library to ship.
    let library = setting("LIBRARY", "../../build/decoder");
    println!("cargo:rustc-link-search={library}/lib");
    println!("cargo:rustc-link-lib=static=decoder");
    println!("cargo:rerun-if-changed={library}/lib/libdecoder.a");
    bindgen::builder()
        .header(format!("{library}/include/decoder.h"))
        .allowlist_function(".*decoder.*")
        .allowlist_var("AOTGEMM_.*")
        .size_t_is_usize(true)
        .derive_default(true)
        .generate()
        .expect("run `aotgemm build examples/decoder.yaml` first")
        .write_to_file(PathBuf::from(env::var("OUT_DIR").unwrap()).join("decoder.rs"))
        .unwrap();

    // This program needs the CUDA driver for its memory.
    let cuda = setting("CUDA_HOME", "/usr/local/cuda");
    println!("cargo:rustc-link-search={cuda}/lib64/stubs");
    println!("cargo:rustc-link-lib=cuda");
}
