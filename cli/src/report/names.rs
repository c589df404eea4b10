//! What to call a frame, and which frame of a stack is its call site.

use super::kinds::{Kind, is_python, kind};
use crate::profile::{Frame, FrameId, StackId, Stacks};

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

pub struct Names<'a> {
    pub stacks: &'a Stacks,
    kinds: Vec<Kind>,
}

impl<'a> Names<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        let under_python = stacks.all_frames().any(is_python);
        let kind = |frame: &Frame| kind(frame, &bare(&frame.function), under_python);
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

    /// The next frame of the program's own beyond the call site, which is often only a wrapper.
    pub fn caller(&self, stack: StackId, site: FrameId) -> Option<FrameId> {
        let beyond =
            self.stacks.frames_of(stack).iter().copied().skip_while(|&frame| frame != site);
        beyond.skip(1).find(|&frame| self.kind(frame) == Kind::Own)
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

    /// The place of the call site among the frames, which are innermost first.
    fn site(frames: &[(&str, &str, u32)]) -> Option<usize> {
        let mut stacks = Stacks::default();
        let add = |&(function, file, line): &_| stacks.add_frame(function, file, line);
        let frames = Vec::from_iter(frames.iter().map(add));
        let stack = stacks.add_stack(&frames);
        Names::new(&stacks).site(stack).map(FrameId::index)
    }

    #[test]
    fn the_call_site_is_the_innermost_frame_of_the_programs_own_or_else_of_a_library() {
        let frames = [
            ("cudaMalloc", "/opt/app/solve", 0),
            ("method_vectorcall", "/src/Python-3.12.1/Objects/classobject.c", 61),
            ("void thrust::detail::allocate<int>(int)", "/opt/cccl/thrust/storage.inl", 5),
            ("Mesh::refine(int)", "/opt/app/Objects/mesh.c", 7),
        ];
        assert_eq!(
            [4, 3, 2, 0].map(|depth| site(&frames[..depth])),
            [Some(3), Some(2), Some(0), None]
        );
    }

    #[test]
    fn under_python_the_call_site_is_a_line_of_python_or_a_step_of_the_backward_pass() {
        let frames = [
            ("at::native::add(at::Tensor const&)", "", 0),
            ("binary_op1", "", 0),
            ("forward", "/env/lib/python3.12/site-packages/torch/nn/modules/linear.py", 134),
            ("<module>", "<ipython-input-3>", 1),
        ];
        assert_eq!(site(&frames), Some(3));
        let details = ("torch::autograd::generated::details::pow_backward(at::Tensor)", "", 0);
        let step = ("torch::autograd::generated::PowBackward0::apply(int)", "", 0);
        assert_eq!(site(&[frames[0], details, step]), Some(2));
    }
}
