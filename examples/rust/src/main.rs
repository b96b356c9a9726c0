//! Computes y = silu(norm(x) @ gate^T) * (norm(x) @ up^T) in one kernel.

mod driver;

use std::ffi::CStr;
use std::mem::size_of;
use std::ptr::null_mut;

use decoder_sys::*;
use driver::Driver;

fn bf16(value: f32) -> u16 {
    ((value.to_bits() + 0x8000) >> 16) as u16
}

/// Allocates a row-major matrix on the GPU, with one value everywhere.
fn filled<T: Clone>(gpu: &Driver, rows: i64, cols: i64, value: T) -> Result<aotgemm_input, String> {
    Ok(aotgemm_input {
        data: gpu.upload(&vec![value; (rows * cols) as usize])?,
        row_stride: cols,
        col_stride: 1,
        batch_stride: 0,
    })
}

fn check_status(status: aotgemm_status) -> Result<(), String> {
    if status == AOTGEMM_OK {
        return Ok(());
    }
    let message = unsafe { CStr::from_ptr(decoder_last_error()) };
    Err(message.to_string_lossy().into())
}

fn main() -> Result<(), String> {
    // This fails if the crate and the library come from builds that do not fit each other.
    check_status(unsafe {
        aotgemm_check_header_decoder(AOTGEMM_INTERFACE_decoder.as_ptr().cast())
    })?;

    let gpu = Driver::start()?;
    // Loading waits for the GPU. After it, no call of the library does.
    check_status(unsafe { load_decoder() })?;

    // x is 3 everywhere, so it is normalised to 1. Then the gate's product is 1, and the up's 2.
    let (m, n, k) = (5, 96, 64);
    let count = (m * n) as usize;
    let y = gpu.upload(&vec![0u16; count])?;
    let problem = aotgemm_problem {
        size: size_of::<aotgemm_problem>() as u32,
        m,
        n,
        k,
        a: filled(&gpu, m, k, bf16(3.0))?,
        w: filled(&gpu, n, k, bf16(1.0 / k as f32))?,
        d: aotgemm_output {
            data: y,
            row_stride: n,
            col_stride: 1,
            batch_stride: 0,
        },
        ..Default::default()
    };
    let params = decoder_gate_up_bf16_params {
        sumsq: filled(&gpu, m, 1, 9.0 * k as f32)?,
        eps: 1e-5,
        up: filled(&gpu, n, k, bf16(2.0 / k as f32))?,
    };
    check_status(unsafe { decoder_gate_up_bf16_default(null_mut(), &problem, &params) })?;

    let result = gpu.download(y, count)?;
    let right = result.iter().filter(|&&bits| bits == bf16(1.4621)).count();
    println!("{right} of {count} elements are 2 * silu(1)");
    if right != count {
        return Err("some are wrong".into());
    }
    Ok(())
}
