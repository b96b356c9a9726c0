"""Whole models give right logits in a llama.cpp that is built with integrations/llama_cpp.

The reference is an fp32 run of the same quantized weights on the CPU. Our distance from it is
compared with that of the same build under GGML_AOTGEMM=0. llama_cpp/prepare.py says how to run
these tests.
"""

import json
import shutil
import signal

import numpy as np
import pytest
from llama_cpp import binaries, model_files, random_models
from llama_cpp.binaries import matrices_taken, reasons_for_leaving
from llama_cpp.logits import (
    PHASES,
    PROMPT,
    TOKEN_COUNT,
    Job,
    fp32_logits,
    run_with_us,
    run_without_us,
)
from llama_cpp.model_files import quantized_matrices

pytestmark = pytest.mark.gpu

# Where other roundings than ours make most of the error, the two errors differ by chance. Ours may
# then be this many times llama.cpp's.
ERROR_FACTOR = 2
# Rounding moves a token's logits by less than this share of their RMS. A wrong matrix moves them by
# far more.
ROUNDING_LIMIT = 0.1
# The activations inside a layer move about three times as far as the logits.
ACTIVATION_ROUNDING_LIMIT = 0.3
# A token whose best experts nearly tie may go to another expert after any rounding. This share of
# the tokens may be beyond the limit for that reason.
REROUTED_SHARE = 0.1


@pytest.fixture
def smollm2(tmp_path):
    """A function from a file type to a job of SmolLM2's first six layers on real text.

    Only Q8_0 is prepared, to keep the files small. Any other type is quantized from that one.
    """
    folder = binaries.bin_folder()

    def make(file_type="Q4_K_M"):
        model = tmp_path / f"smollm2-{file_type}.gguf"
        if file_type == "Q8_0":
            shutil.copy(binaries.SMOLLM2_Q8_0, model)
        else:
            binaries.quantize(folder, binaries.SMOLLM2_Q8_0, model, file_type)
        return Job(model, json.loads(binaries.SMOLLM2_TOKENS.read_text()))

    return make


@pytest.fixture
def random_model(tmp_path):
    """A function from an architecture's name to a job of a tiny random model on random tokens."""
    folder = binaries.bin_folder()

    def make(name, seed=0):
        fp32 = random_models.write_fp32(tmp_path / f"{name}-{seed}.fp32", name, seed)
        file_type = random_models.ARCHITECTURES[name].file_type
        model = binaries.quantize(folder, fp32, fp32.with_suffix(".gguf"), file_type)
        tokens = np.random.default_rng(seed).integers(random_models.VOCABULARY, size=TOKEN_COUNT)
        return Job(model, tokens.tolist())

    return make


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64), axis=axis))


def relative_errors(values, reference):
    """Each token's RMS error, as a share of the RMS of its reference."""
    assert values.shape == reference.shape
    assert np.isfinite(values).all()
    return rms(values - reference, axis=1) / rms(reference, axis=1)


def assert_within(errors, limit, routed, what):
    beyond = np.flatnonzero(errors > limit)
    allowed = REROUTED_SHARE * len(errors) if routed else 0
    assert len(beyond) <= allowed, f"{what} are wrong at the tokens {beyond}: {errors[beyond]}"


def assert_right(ours, theirs, reference, routed=False, phases=PHASES):
    """Judges our logits. `routed` says that the model has experts."""
    our_errors = relative_errors(ours, reference)
    their_errors = relative_errors(theirs, reference)
    medians = {
        phase: (np.median(our_errors[rows]), np.median(their_errors[rows]))
        for phase, rows in phases.items()
    }
    for phase, (our_median, their_median) in medians.items():
        print(f"{phase}: median error {our_median:.5f} with us, {their_median:.5f} without")
    print(f"largest error {our_errors.max():.5f} with us, {their_errors.max():.5f} without")
    assert_within(our_errors, ROUNDING_LIMIT, routed, "the logits")
    for phase, (our_median, their_median) in medians.items():
        assert our_median <= ERROR_FACTOR * their_median, phase
        assert our_median <= ROUNDING_LIMIT, phase


def run_and_judge(job, options=(), routed=False, **variables):
    """Checks the logits of a job with these options and variables, and returns our log."""
    ours = run_with_us([job], options, **variables)
    theirs = run_without_us([job], options, **variables)
    assert_right(ours.logits(), theirs.logits(), fp32_logits(job), routed)
    return ours.log


def assert_took_all(log, *jobs):
    assert matrices_taken(log) == sum(len(quantized_matrices(job.model)) for job in jobs)


@pytest.mark.parametrize("file_type", ["Q4_K_M", "Q8_0"])
def test_real_weights_are_no_further_from_fp32_than_without_us(smollm2, file_type):
    """This is also the test of a tied embedding in its default place. llama.cpp then keeps one
    copy on the CPU for get_rows, and gives the head another on the GPU, which we take."""
    job = smollm2(file_type)
    reference = fp32_logits(job)
    ours = run_with_us([job], GGML_CUDA_GRAPH_DEBUG="1")
    our_error = ours.logits() - reference
    their_error = run_without_us([job]).logits() - reference
    for phase, rows in PHASES.items():
        print(
            f"{file_type}, {phase}: RMS distance {rms(our_error[rows]):.5f} with us,"
            f" {rms(their_error[rows]):.5f} without; the logits' RMS is {rms(reference[rows]):.3f}"
        )
    for phase, rows in PHASES.items():
        assert rms(our_error[rows]) <= rms(their_error[rows]), phase
    assert_took_all(ours.log, job)
    assert "CUDA graph warmup complete" in ours.log, "the single steps did not use a CUDA graph"


@pytest.mark.parametrize("op_offload", [True, False], ids=["op_offload", "no_op_offload"])
def test_partial_offload(smollm2, op_offload):
    """With op offload, llama.cpp copies the CPU layers' matrices to the GPU for the prompt. Those
    copies are temporary, so we must not take them."""
    job = smollm2()
    log = run_and_judge(job, ["--gpu-layers", 4, *([] if op_offload else ["--no-op-offload"])])
    cpu_layers = ("blk.0.", "blk.1.", "blk.2.")
    on_gpu = [name for name in quantized_matrices(job.model) if not name.startswith(cpu_layers)]
    assert matrices_taken(log) == len(on_gpu)


def test_a_tied_embedding_on_the_gpu_is_left_alone(smollm2):
    """Here get_rows and the head read the same tensor."""
    job = smollm2()
    log = run_and_judge(job, ["--on-gpu", "token_embd"])
    assert matrices_taken(log) == len(quantized_matrices(job.model)) - 1
    assert reasons_for_leaving(log)


def test_a_lora_adapter(smollm2, tmp_path):
    job = smollm2()
    adapter = model_files.write_random_lora(job.model, tmp_path / "lora.gguf", strength=0.3)
    options = ["--lora", adapter]
    reference = fp32_logits(job, options)
    change = np.median(relative_errors(fp32_logits(job), reference))
    print(f"the adapter changes the logits by {change:.3f}")
    assert change > 2 * ROUNDING_LIMIT, "logits without the adapter must not pass"

    ours = run_with_us([job], options)
    assert_right(ours.logits(), run_without_us([job], options).logits(), reference)
    assert_took_all(ours.log, job)


@pytest.mark.parametrize("model", ["smollm2", "qwen3moe"])
def test_two_contexts_in_two_threads(smollm2, random_model, model):
    """The threads have different tokens, so that a buffer that they shared would spoil both."""
    job = smollm2() if model == "smollm2" else random_model(model)
    jobs = [job, Job(job.model, job.tokens[::-1])]
    rounds = ["--rounds", 5]
    together = run_with_us(jobs, ["--share-model", *rounds])
    for index, each in enumerate(jobs):
        alone = run_with_us([each], rounds)
        np.testing.assert_array_equal(together.logits(index), alone.logits())
    last_round = together.logits()[-TOKEN_COUNT:]
    theirs = run_without_us([job]).logits()
    assert_right(last_round, theirs, fp32_logits(job), routed=model != "smollm2")
    assert_took_all(together.log, job)


def test_other_models_after_freeing_the_first(smollm2, random_model):
    """The second model has the shapes and types of the first, so its tensors are likely to get the
    same addresses. The third has others."""
    jobs = [random_model("qwen2", seed=1), random_model("qwen2", seed=2), smollm2("Q8_0")]
    ours = run_with_us(jobs)
    theirs = run_without_us(jobs)
    for index, job in enumerate(jobs[1:], start=1):
        assert_right(ours.logits(index), theirs.logits(index), fp32_logits(job))
        np.testing.assert_array_equal(ours.logits(index), run_with_us([job]).logits())
    assert_took_all(ours.log, *jobs)


def test_branches_on_concurrent_streams(smollm2):
    """With GGML_CUDA_GRAPH_OPT=1, llama.cpp may reorder q, k and v, and give each a stream.

    The model is not qwen3moe, because with that variable the pinned llama.cpp decodes it wrongly
    even without us.
    """
    job = smollm2()
    log = run_and_judge(job, routed=False, GGML_CUDA_GRAPH_OPT="1")
    assert_took_all(log, job)


@pytest.mark.parametrize("model", ["smollm2", "qwen3moe"])
def test_a_callback_reads_the_input_of_each_product(smollm2, random_model, tmp_path, model):
    """llama-imatrix does this. It sees tensors that our fusions would otherwise never write."""
    job = smollm2() if model == "smollm2" else random_model(model)
    routed = model != "smollm2"
    our_folder = tmp_path / "ours"
    their_folder = tmp_path / "theirs"
    our_folder.mkdir()
    their_folder.mkdir()
    ours = run_with_us([job], ["--write-inputs", our_folder])
    theirs = run_without_us([job], ["--write-inputs", their_folder])
    assert_right(ours.logits(), theirs.logits(), fp32_logits(job), routed)
    for name in quantized_matrices(job.model):
        our_input = np.fromfile(our_folder / name, np.float32).reshape(TOKEN_COUNT, -1)
        their_input = np.fromfile(their_folder / name, np.float32).reshape(TOKEN_COUNT, -1)
        errors = relative_errors(our_input, their_input)
        assert_within(errors, ACTIVATION_ROUNDING_LIMIT, routed, f"the inputs of {name}")
    assert_took_all(ours.log, job)


def test_a_quantized_kv_cache(smollm2):
    """The keys are then a quantized matrix of a MUL_MAT, but one that changes with each step."""
    job = smollm2()
    assert_took_all(run_and_judge(job, ["--cache", "q8_0"]), job)


@pytest.mark.parametrize("model", ["smollm2", "qwen3moe"])
def test_a_prompt_in_pieces_without_logits(smollm2, random_model, model):
    """This is how a long prompt starts. The last MLP and the head first see zero tokens."""
    job = smollm2() if model == "smollm2" else random_model(model)
    options = ["--micro-batch", 32, "--no-prompt-logits"]
    ours = run_with_us([job], options)
    assert_right(
        ours.logits(),
        run_without_us([job], options).logits(),
        fp32_logits(job)[PROMPT.stop :],
        routed=model != "smollm2",
        phases={"after the prompt": slice(None)},
    )
    assert_took_all(ours.log, job)


def test_reading_back_a_repacked_matrix_aborts_and_names_the_switch(random_model):
    job = random_model("qwen2")
    name = "output.weight"
    ours = run_with_us([job], ["--read-back", name], GGML_NO_BACKTRACE="1")
    assert ours.status == -signal.SIGABRT, ours.ending()
    assert "GGML_AOTGEMM=0" in ours.log.rpartition("aotgemm: took")[2].partition("\n")[2]
    logits_written = np.fromfile(ours.logits_paths[0], np.float32).size
    assert logits_written == TOKEN_COUNT * job.vocabulary_size(), "it aborted before reading back"
    assert_took_all(ours.log, job)

    # The switch that the message names does help.
    theirs = run_without_us([job], ["--read-back", name])
    assert theirs.status == 0, theirs.ending()
    read_back = theirs.logits_paths[0].with_suffix(f".{name}").read_bytes()
    assert read_back == model_files.stored_bytes(job.model, name)


@pytest.mark.parametrize("name", random_models.ARCHITECTURES)
def test_other_architectures(random_model, name):
    job = random_model(name)
    log = run_and_judge(job, routed=random_models.ARCHITECTURES[name].experts)
    assert_took_all(log, job)


@pytest.mark.parametrize("name", ["qwen2moe", "gpt-oss"])
def test_experts_on_the_cpu(random_model, name):
    """For the prompt, llama.cpp copies the experts that are in use to the GPU."""
    job = random_model(name)
    log = run_and_judge(job, ["--on-cpu", r"_exps\."], routed=True)
    on_gpu = [matrix for matrix in quantized_matrices(job.model) if "_exps." not in matrix]
    assert matrices_taken(log) == len(on_gpu)
