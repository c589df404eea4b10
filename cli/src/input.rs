//! The contents of a file or of standard input, which may be compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, stdin};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// The largest that xz writes. Memory is taken for it only as the text fills it.
const LARGEST_DICTIONARY_MIB: u32 = 1536;

pub type Text = BufReader<Box<dyn Read>>;

/// `-` is standard input.
pub fn open(path: &Path) -> io::Result<Text> {
    if path == Path::new("-") { decode(stdin()) } else { decode(File::open(path)?) }
}

/// What messages call this input.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

pub enum Format {
    Log,
    /// A pool's snapshot.
    Json,
    /// PyTorch's snapshot.
    Pickle,
    /// A recording with call stacks.
    Stacks,
}

/// Tells them apart by how they open. Whatever is none of the others is taken for a log.
pub fn format(text: &mut Text) -> io::Result<Format> {
    Ok(match text.fill_buf()?.trim_ascii_start().first() {
        Some(b'{') => Format::Json,
        Some(0x80) => Format::Pickle,
        Some(&first) if first == weir::record::format::MAGIC[0] => Format::Stacks,
        _ => Format::Log,
    })
}

pub fn decode(mut input: impl Read + 'static) -> io::Result<Text> {
    let mut start = Vec::new();
    (&mut input).take(XZ_MAGIC.len() as u64).read_to_end(&mut start)?;
    let (is_xz, is_gzip) = (start == XZ_MAGIC, start.starts_with(GZIP_MAGIC));
    let whole = BufReader::new(Cursor::new(start).chain(input));
    let bytes: Box<dyn Read> = match (is_xz, is_gzip) {
        (true, _) => Box::new(Xz::new(whole)),
        (_, true) => Box::new(MultiGzDecoder::new(whole)),
        _ => Box::new(whole),
    };
    // What has no byte order mark passes unchanged.
    Ok(BufReader::with_capacity(64 << 10, Box::new(DecodeReaderBytesBuilder::new().build(bytes))))
}

/// A decoder whose memory is bounded.
struct Xz<R: Read>(XzReader<R>);

impl<R: Read> Xz<R> {
    fn new(input: R) -> Self {
        // The limit also covers the decoder's own tables.
        Self(XzReader::new_mem_limit(input, true, (LARGEST_DICTIONARY_MIB + 1) << 10))
    }
}

impl<R: Read> Read for Xz<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => io::Error::other(format!(
                "its xz dictionary is larger than {LARGEST_DICTIONARY_MIB} MiB, or than the free memory"
            )),
            _ => error,
        })
    }
}
