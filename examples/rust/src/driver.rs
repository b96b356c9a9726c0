//! The few functions of the CUDA driver that this program needs for its context and its memory.
//! It opens the driver at run time, so its build needs no CUDA toolkit.

use std::ffi::CString;
use std::mem::{size_of_val, transmute_copy};
use std::os::raw::{c_char, c_int, c_void};
use std::ptr::null_mut;

const RTLD_NOW: c_int = 2;

extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// Each field is one of the driver's functions. They return 0 on success.
pub struct Driver {
    init: unsafe extern "C" fn(flags: u32) -> i32,
    retain_context: unsafe extern "C" fn(context: *mut *mut c_void, device: i32) -> i32,
    set_context: unsafe extern "C" fn(context: *mut c_void) -> i32,
    allocate: unsafe extern "C" fn(memory: *mut *mut c_void, bytes: usize) -> i32,
    copy_to_gpu: unsafe extern "C" fn(to: *mut c_void, from: *const c_void, bytes: usize) -> i32,
    copy_to_host: unsafe extern "C" fn(to: *mut c_void, from: *const c_void, bytes: usize) -> i32,
}

impl Driver {
    /// Opens the driver, and makes the first GPU's context current on this thread.
    pub fn start() -> Result<Driver, String> {
        let library = unsafe { dlopen(b"libcuda.so.1\0".as_ptr().cast(), RTLD_NOW) };
        if library.is_null() {
            return Err("there is no NVIDIA driver".into());
        }
        unsafe {
            let driver = Driver {
                init: function(library, "cuInit")?,
                retain_context: function(library, "cuDevicePrimaryCtxRetain")?,
                set_context: function(library, "cuCtxSetCurrent")?,
                allocate: function(library, "cuMemAlloc_v2")?,
                copy_to_gpu: function(library, "cuMemcpyHtoD_v2")?,
                copy_to_host: function(library, "cuMemcpyDtoH_v2")?,
            };
            let mut context = null_mut();
            check((driver.init)(0))?;
            check((driver.retain_context)(&mut context, 0))?;
            check((driver.set_context)(context))?;
            Ok(driver)
        }
    }

    /// Copies the values to new memory on the GPU, and returns its address.
    pub fn upload<T>(&self, values: &[T]) -> Result<*mut c_void, String> {
        let bytes = size_of_val(values);
        let mut memory = null_mut();
        check(unsafe { (self.allocate)(&mut memory, bytes) })?;
        check(unsafe { (self.copy_to_gpu)(memory, values.as_ptr().cast(), bytes) })?;
        Ok(memory)
    }

    /// Waits for the default stream, and copies `count` 16-bit elements from the GPU.
    pub fn download(&self, memory: *const c_void, count: usize) -> Result<Vec<u16>, String> {
        let mut values = vec![0u16; count];
        let bytes = size_of_val(values.as_slice());
        check(unsafe { (self.copy_to_host)(values.as_mut_ptr().cast(), memory, bytes) })?;
        Ok(values)
    }
}

/// Looks a function up. `F` has to be the type of a pointer to that function.
unsafe fn function<F>(library: *mut c_void, name: &str) -> Result<F, String> {
    let c_name = CString::new(name).unwrap();
    let address = dlsym(library, c_name.as_ptr());
    if address.is_null() {
        return Err(format!("the driver has no {name}"));
    }
    Ok(transmute_copy(&address))
}

fn check(result: i32) -> Result<(), String> {
    if result == 0 {
        return Ok(());
    }
    Err(format!("CUDA error {result}"))
}
