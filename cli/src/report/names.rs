//! What to call a frame, and how much it says about who wanted the memory.

use crate::profile::{Frame, FrameId, StackId, Stacks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Stands in nearly every stack: an allocator, a dispatcher, an interpreter, a thread's start.
    Plumbing,
    /// A general library that allocates for its caller.
    Library,
    /// Anything else, which is taken for the program's own code.
    Own,
}

#[rustfmt::skip]
const PLUMBING_FUNCTIONS: &[&str] = &[
    "cudaMalloc", "cudaHostAlloc", "cuMemAlloc", "cuMemHostAlloc", "__cudart", "libcudart_static",
    "__libc_start", "start_thread", "__clone", "clone3", "execute_native_thread_routine",
    "std::thread::", "std::_Function_handler", "std::function", "std::__invoke",
    "_Py", "Py_", "PyObject_", "PyEval_", "PyRun_", "PyVectorcall_", "pymain_", "pybind11::",
    "c10::", "at::_ops::", "at::detail::empty", "at::{anonymous}::", "at::native::empty",
    "torch::unwind::", "torch::CapturedTraceback", "torch::cuda::{anonymous}::gather", "gather_with_cpp",
    "torch::autograd::VariableType::", "torch::ADInplaceOrView::",
];
#[rustfmt::skip]
const PLUMBING_FILES: &[&str] = &[
    "libcuda.so", "libcudart.so", "libc.so", "libpthread.so", "libpython", "/bin/python", "<frozen ",
    "/sysdeps/", "/csu/", "/nptl/",
];
const CPYTHON_FOLDERS: &[&str] = &["/Objects/", "/Python/", "/Modules/", "/Include/"];
#[rustfmt::skip]
const LIBRARY_FUNCTIONS: &[&str] = &[
    "std::", "__gnu_cxx::", "core::", "alloc::", "thrust::", "cub::", "cuda::", "rmm::", "weir::", "weir_",
    "at::", "torch::", "caffe2::", "Kokkos::", "cublas", "cudnn", "cufft", "cusolver", "cusparse", "nccl", "__pyx_",
];
#[rustfmt::skip]
const LIBRARY_FILES: &[&str] = &[
    "-packages/torch/", "-packages/cupy", "-packages/rmm/", "-packages/numba", "-packages/nvidia/",
    "-packages/weir/", "/usr/include/", "/usr/local/cuda", "libstdc++", "libtorch", "libc10",
    "aten/src/", "torch/csrc/",
];

/// At most `most` characters, with any that cannot be shown replaced.
pub fn clip(text: &str, most: usize) -> String {
    let shown =
        |letter: char| match letter.is_control() || ('\u{e000}'..='\u{f8ff}').contains(&letter) {
            true => '\u{fffd}',
            false => letter,
        };
    let mut letters = text.chars().map(shown);
    let start = String::from_iter(letters.by_ref().take(most));
    if letters.next().is_some() { start + "…" } else { start }
}

/// A C++ name without its result, parameters and template arguments. Other names stay as they are.
fn bare(function: &str) -> String {
    let function = function.replace("(anonymous namespace)", "{anonymous}");
    let (mut name, mut depth, mut had_parameters) = (String::new(), 0_u32, false);
    for letter in function.chars() {
        let follows_a_name = || {
            name.ends_with(|last: char| last.is_alphanumeric() || "_)]".contains(last))
                && !name.ends_with("operator")
        };
        match letter {
            '<' | '(' if depth > 0 || follows_a_name() => {
                had_parameters |= depth == 0 && letter == '(';
                depth += 1;
            }
            '>' | ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(letter),
            _ => {}
        }
    }
    if depth > 0 || name.starts_with('<') {
        return function;
    }
    if !had_parameters {
        return name;
    }
    let name = name.replace(" const", "");
    let name = name.split(" [clone").next().unwrap_or_default().trim_end_matches([' ', '&']);
    let before_operator = name.find("operator").unwrap_or(name.len());
    name[name[..before_operator].rfind(' ').map_or(0, |space| space + 1)..].to_owned()
}

fn kind(Frame { function, file, line }: &Frame) -> Kind {
    let name = bare(function);
    let is_in = |functions: &[&str], files: &[&str]| {
        functions.iter().any(|start| name.starts_with(start))
            || files.iter().any(|part| file.contains(part))
    };
    let is_python = file.ends_with(".py");
    let is_unnamed =
        name.is_empty() || name.contains("0x") || name.starts_with(['?', '<']) && *line == 0;
    if is_python {
        let is_standard = file.contains("/lib/python") && !file.contains("-packages/");
        return match &*name {
            "_call_impl" | "_wrapped_call_impl" => Kind::Plumbing,
            _ if is_standard || is_in(&[], LIBRARY_FILES) => Kind::Library,
            _ => Kind::Own,
        };
    }
    // PyTorch's backward pass has no Python frames, and these say which operation it is in.
    if name.starts_with("torch::autograd::generated::") {
        Kind::Own
    } else if is_in(PLUMBING_FUNCTIONS, &[])
        || name == "_start"
        || is_runtime(file)
        || is_unnamed && file.is_empty()
    {
        Kind::Plumbing
    } else if is_in(LIBRARY_FUNCTIONS, LIBRARY_FILES) || is_unnamed {
        Kind::Library
    } else {
        Kind::Own
    }
}

/// Whether a file belongs to CUDA's runtime, the C library or the Python interpreter.
fn is_runtime(file: &str) -> bool {
    let is_cpython = (file.ends_with(".c") || file.ends_with(".h"))
        && CPYTHON_FOLDERS.iter().any(|folder| file.contains(folder))
        && file.to_lowercase().contains("python");
    is_cpython || PLUMBING_FILES.iter().any(|part| file.contains(part))
}

pub struct Names<'a> {
    pub stacks: &'a Stacks,
    kinds: Vec<Kind>,
}

impl<'a> Names<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        Self { stacks, kinds: stacks.all_frames().map(kind).collect() }
    }

    pub fn kind(&self, frame: FrameId) -> Kind {
        self.kinds[frame.index()]
    }

    /// The call site: the innermost frame of those that say the most.
    pub fn site(&self, stack: StackId) -> Option<FrameId> {
        let frames = self.stacks.frames_of(stack);
        let innermost = |kind| frames.iter().copied().find(|&frame| self.kind(frame) == kind);
        [Kind::Own, Kind::Library, Kind::Plumbing].into_iter().find_map(innermost)
    }

    pub fn function(&self, frame: FrameId) -> String {
        let name = clip(&bare(&self.stacks.frame(frame).function), 100);
        if name.is_empty() { "?".to_owned() } else { name }
    }

    /// The file's name without its folder, and the line.
    pub fn place(&self, frame: FrameId) -> String {
        let Frame { file, line, .. } = self.stacks.frame(frame);
        with_line(clip(file.rsplit('/').next().unwrap_or_default(), 60), *line)
    }

    pub fn function_and_place(&self, frame: FrameId) -> String {
        match self.place(frame) {
            place if place.is_empty() => self.function(frame),
            place => format!("{} ({place})", self.function(frame)),
        }
    }
}

pub fn with_line(file: String, line: u32) -> String {
    if line == 0 { file } else { format!("{file}:{line}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_only_its_result_parameters_and_template_arguments() {
        for (full, short) in [
            ("void thrust::fill<int, pair<a, b> >(int*, void (*)(int))", "thrust::fill"),
            ("std::vector<int> Mesh<float>::refine(int) const", "Mesh::refine"),
            ("(anonymous namespace)::load(char const*) [clone .cold]", "{anonymous}::load"),
            ("Solver::operator()(int) const", "Solver::operator()"),
            ("operator new(unsigned long)", "operator new"),
            ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator()"),
            ("<module>", "<module>"),
            ("<[u8; 4] as app::Load>::load", "<[u8; 4] as app::Load>::load"),
            ("unclosed<name", "unclosed<name"),
        ] {
            assert_eq!(bare(full), short);
        }
    }

    #[test]
    fn the_call_site_is_the_innermost_frame_of_the_programs_own_or_else_of_a_library() {
        let mut stacks = Stacks::default();
        let frames = [
            ("cudaMalloc", "/opt/app/solve", 0),
            ("method_vectorcall", "/src/Python-3.12.1/Objects/classobject.c", 61),
            ("void thrust::detail::allocate<int>(int)", "/opt/cccl/thrust/storage.inl", 5),
            ("forward", "/env/lib/python3.12/site-packages/torch/nn/modules/linear.py", 134),
            ("forward", "/env/lib/python3.12/site-packages/transformers/llama.py", 80),
            ("Mesh::refine(int)", "/opt/app/Objects/mesh.cu", 7),
        ];
        let frames = frames.map(|(function, file, line)| stacks.add_frame(function, file, line));
        let chosen = [&frames[..], &frames[..4], &frames[..2], &frames[5..], &[]];
        let chosen = chosen.map(|frames| stacks.add_stack(frames));
        let names = Names::new(&stacks);
        let sites = chosen.map(|stack| names.site(stack).map(FrameId::index));
        assert_eq!(sites, [Some(4), Some(2), Some(0), Some(5), None]);
        assert_eq!(names.kind(frames[5]), Kind::Own);
    }
}
