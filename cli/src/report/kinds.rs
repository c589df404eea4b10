//! How much a frame says about who wanted the memory, judged by its name and its file.

use crate::profile::Frame;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Stands in nearly every stack: an allocator, a dispatcher, an interpreter, a thread's start.
    Plumbing,
    /// A general library that allocates for its caller.
    Library,
    /// Anything else, which is taken for the program's own code.
    Own,
}

// A function matches by its start, and a file anywhere.
#[rustfmt::skip]
const PLUMBING_FUNCTIONS: &[&str] = &[
    "cudaMalloc", "cudaHostAlloc", "cuMemAlloc", "cuMemHostAlloc", "__cudart", "libcudart_static",
    "__libc_", "start_thread", "__clone", "clone3", "execute_native_thread_routine",
    "std::thread::", "std::_Function_handler", "std::function", "std::__invoke",
    "_Py", "Py_", "PyObject_", "PyEval_", "PyRun_", "PyVectorcall_", "pymain_", "pybind11::",
    "c10::", "at::_ops::", "at::detail::", "at::{anonymous}::", "at::native::empty", "at::empty",
    "at::TensorIterator", "at::meta::", "torch::unwind::", "torch::CapturedTraceback",
    "torch::cuda::{anonymous}::gather", "gather_with_cpp", "torch::autograd::VariableType::",
    "torch::ADInplaceOrView::", "torch::autograd::TypeError_to_",
];
#[rustfmt::skip]
const PLUMBING_FILES: &[&str] = &[
    "libcuda.so", "libcudart.so", "libc.so", "libpthread.so", "libpython", "/bin/python",
    "/sysdeps/", "/csu/", "/nptl/",
];
const CPYTHON_FOLDERS: &[&str] = &["/Objects/", "/Python/", "/Modules/", "/Include/"];
#[rustfmt::skip]
const LIBRARY_FUNCTIONS: &[&str] = &[
    "std::", "__gnu_cxx::", "core::", "alloc::", "thrust::", "cub::", "cuda::", "rmm::", "weir::",
    "weir_", "at::", "torch::", "caffe2::", "Kokkos::", "cublas", "cudnn", "cufft", "cusolver",
    "cusparse", "nccl", "__pyx_",
];
#[rustfmt::skip]
const LIBRARY_FILES: &[&str] = &[
    "/usr/include/", "/usr/local/cuda", "libstdc++", "libtorch", "libc10", "aten/src/",
    "torch/csrc/", "-packages/nvidia/",
];
/// Packages that allocate for their callers, or that only run them.
#[rustfmt::skip]
const LIBRARY_PACKAGES: &[&str] = &[
    "torch/", "cupy", "rmm/", "numba", "weir/", "accelerate/hooks", "ipykernel", "IPython/",
    "tornado/", "traitlets/", "_pytest/", "pluggy/", "click/", "hydra/",
];

/// Code that was typed, or made at run time, has a name in angle brackets for its file.
pub fn is_python(Frame { file, line, .. }: &Frame) -> bool {
    file.ends_with(".py") || file.starts_with('<') && *line > 0
}

/// `name` is the function's without its parameters. `under_python` says that the stacks have
/// Python's own frames, beside which a C function is only the interpreter at work.
pub fn kind(frame: &Frame, name: &str, under_python: bool) -> Kind {
    let file = &*frame.file;
    if is_python(frame) {
        return python_kind(name, file);
    }
    // PyTorch's backward pass has no Python frames, and these say which operation it is in.
    if name.starts_with("torch::autograd::generated::") && name.ends_with("::apply") {
        return Kind::Own;
    }
    let is_in = |functions: &[&str], files: &[&str]| {
        functions.iter().any(|start| name.starts_with(start))
            || files.iter().any(|part| file.contains(part))
    };
    let is_unnamed =
        name.is_empty() || name.starts_with('?') || name.starts_with("0x") || name.contains("+0x");
    let is_cpython = is_in(&[], CPYTHON_FOLDERS) && file.to_lowercase().contains("python");
    if is_in(PLUMBING_FUNCTIONS, PLUMBING_FILES)
        || name == "_start"
        || is_cpython
        || under_python && !name.contains("::")
    {
        Kind::Plumbing
    } else if is_in(LIBRARY_FUNCTIONS, LIBRARY_FILES) || is_unnamed || under_python {
        Kind::Library
    } else {
        Kind::Own
    }
}

fn python_kind(function: &str, file: &str) -> Kind {
    let is_library = match file.rsplit_once("-packages/") {
        Some((_, package)) => LIBRARY_PACKAGES.iter().any(|name| package.starts_with(name)),
        None => file.contains("/lib/python") || file.starts_with("<frozen "),
    };
    match function {
        // Every call of a PyTorch module passes through these.
        "_call_impl" | "_wrapped_call_impl" => Kind::Plumbing,
        _ if is_library => Kind::Library,
        _ => Kind::Own,
    }
}
