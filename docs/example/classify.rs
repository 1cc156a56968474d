use std::{ffi::c_void, ffi::CStr, os::raw::c_char, ptr::null_mut};

type Handle = *mut c_void;
#[repr(C)]
struct Tensor { element: i32, rank: usize, shape: [i64; 8], data: *mut f32, bytes: usize }
const QC_F32: i32 = 1;

#[link(name = "quantc")]
extern "C" {
    fn qc_library_open(path: *const u8, library: &mut Handle, error: *mut c_char, n: usize) -> i32;
    fn qc_library_model(library: Handle) -> Handle;
    fn qc_library_close(library: Handle);
    fn qc_context_create(model: Handle, threads: usize, context: &mut Handle) -> i32;
    fn qc_context_run(context: Handle, x: &Tensor, xs: usize, y: &mut Tensor, ys: usize) -> i32;
    fn qc_context_error(context: Handle) -> *const c_char;
    fn qc_context_destroy(context: Handle);
}

fn main() {
    let (mut signals, mut scores) = ([-1.0, -0.5, 0.5, 1.0], [0.0; 3]);
    let shape = [1, 4, 0, 0, 0, 0, 0, 0];
    let x = Tensor { element: QC_F32, rank: 2, shape, data: signals.as_mut_ptr(), bytes: 16 };
    let mut y = Tensor { data: scores.as_mut_ptr(), bytes: 12, ..x };
    let (path, mut library, mut context) = (b"classifier.so\0", null_mut(), null_mut());
    let mut error = [0; 2048];
    unsafe {
        let status = qc_library_open(path.as_ptr(), &mut library, error.as_mut_ptr(), error.len());
        assert!(status == 0, "{:?}", CStr::from_ptr(error.as_ptr()));
        assert_eq!(qc_context_create(qc_library_model(library), 1, &mut context), 0);
        let status = qc_context_run(context, &x, 1, &mut y, 1);
        assert!(status == 0, "{:?}", CStr::from_ptr(qc_context_error(context)));
        qc_context_destroy(context);
        qc_library_close(library);
    }
    println!("{:.3?}", scores);
}
