//! The committed header is what the source generates, and agrees with Rust on every layout.

use std::fmt::Write;
use std::path::Path;
use weir::ffi;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn generate() -> String {
    let root = Path::new(ROOT);
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let bindings = builder.generate().unwrap();
    let mut bytes = Vec::new();
    bindings.write(&mut bytes);
    let header = without_internal_constants(&String::from_utf8(bytes).unwrap());
    let header =
        header.replacen("#ifdef __cplusplus", &(property_names() + "#ifdef __cplusplus"), 1);
    let end = header.rfind("#endif").unwrap();
    format!("{}{}\n{}", &header[..end], per_thread_wrappers(&header), &header[end..])
}

/// cbindgen emits every public constant of the crate; only those named `WEIR_` are for C.
fn without_internal_constants(header: &str) -> String {
    let internal = |item: &&str| {
        let last = item.lines().last().unwrap_or_default();
        last.starts_with("#define ") && !last.starts_with("#define WEIR_")
    };
    header.split("\n\n").filter(|item| !internal(item)).collect::<Vec<_>>().join("\n\n")
}

/// cbindgen passes over string constants.
fn property_names() -> String {
    let source = include_str!("../src/resource/property.rs").lines().collect::<Vec<_>>();
    let define = |pair: &[&str]| {
        let (name, value) = pair[1].strip_prefix("pub const ")?.split_once(": &CStr = c")?;
        let (comment, value) = (pair[0].strip_prefix("/// ")?, value.strip_suffix(';')?);
        Some(format!("/**\n * {comment}\n */\n#define {name} {value}\n\n"))
    };
    source.windows(2).filter_map(define).collect()
}

/// The library takes a null stream as the legacy one, so code compiled for per-thread default
/// streams reaches each function that has a stream through a wrapper.
fn per_thread_wrappers(header: &str) -> String {
    let mut text = String::from(
        "#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) && !defined(WEIR_NO_STREAM_WRAPPERS)\n\n\
         static inline weir_stream weir_per_thread(weir_stream stream) {\n  \
         return stream ? stream : (weir_stream)0x2;\n}\n\n",
    );
    let functions = &header[header.find("extern \"C\" {").unwrap()..];
    for item in functions.split("\n\n").filter(|item| item.ends_with(");")) {
        let prototype =
            item.rsplit("*/").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        let (head, parameters) = prototype.trim_end_matches(");").split_once('(').unwrap();
        let is_stream =
            |parameter: &str| parameter.starts_with("weir_stream ") && !parameter.contains('*');
        if !parameters.split(", ").any(is_stream) {
            continue;
        }
        assert!(!parameters.contains('('), "give the callback of {head} a typedef");
        let last_word = |text: &str| text.rsplit([' ', '*']).next().unwrap().to_owned();
        let pass = |parameter| match is_stream(parameter) {
            true => format!("weir_per_thread({})", last_word(parameter)),
            false => last_word(parameter),
        };
        let (name, arguments) =
            (last_word(head), parameters.split(", ").map(pass).collect::<Vec<_>>());
        let give = if head == format!("void {name}") { "" } else { "return " };
        writeln!(text, "static inline {head}_ptds({parameters}) {{").unwrap();
        writeln!(text, "  {give}{name}({});\n}}", arguments.join(", ")).unwrap();
        writeln!(text, "#define {name} {name}_ptds\n").unwrap();
    }
    text + "#endif\n"
}

#[test]
fn the_committed_header_matches_the_source() {
    let (path, header) = (Path::new(ROOT).join("include/weir/weir.h"), generate());
    if std::env::var_os("WEIR_UPDATE_HEADER").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap();
    assert!(committed == header, "run: WEIR_UPDATE_HEADER=1 cargo test --test header");
}

#[test]
fn every_name_in_the_header_has_the_prefix() {
    let header = generate();
    let named = |line: &&str| line.starts_with("typedef ") || line.starts_with("#define ");
    let strays = header.lines().filter(named).filter(|line| !line.to_lowercase().contains("weir_"));
    assert_eq!(strays.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_version_constant_is_the_package_version() {
    let parts = env!("CARGO_PKG_VERSION").split('.').map(|part| part.parse::<u32>().unwrap());
    assert_eq!(ffi::weir_version(), parts.fold(0, |version, part| version * 100 + part));
}

#[test]
fn c_and_rust_agree_on_layouts() {
    let sizes = [
        ("weir_stream", size_of::<ffi::Stream>()),
        ("weir_status", size_of::<ffi::Status>()),
        ("weir_resource_ref", size_of::<ffi::RawRef>()),
        ("weir_resource_vtable", size_of::<ffi::Vtable>()),
        ("weir_allocation_counters", size_of::<ffi::AllocationCounters>()),
        ("weir_tracked_block", size_of::<ffi::TrackedBlock>()),
        ("weir_shared_pool", size_of::<ffi::SharedPool>()),
        ("weir_pool_statistics", size_of::<ffi::PoolStatistics>()),
        ("weir_share_handle", size_of::<ffi::ShareHandle>()),
        ("weir_ipc_handle", size_of::<ffi::IpcHandle>()),
        ("weir_memory_balance", size_of::<ffi::MemoryBalance>()),
        ("weir_memory_record", size_of::<ffi::MemoryRecord>()),
        ("weir_statistic", size_of::<ffi::Statistic>()),
    ];
    let mut source = generate();
    for (name, size) in sizes {
        writeln!(source, "typedef char {name}_size[sizeof({name}) == {size} ? 1 : -1];").unwrap();
    }
    source += "const char *const device = WEIR_PROPERTY_DEVICE;\n";
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(folder.join("layout.c"), source).unwrap();
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let mut build = cc::Build::new();
    build.target(&target).host(&target).opt_level(0).out_dir(folder).cargo_metadata(false);
    build.std("c99").flag("-pedantic").warnings_into_errors(true);
    build.define("CUDA_API_PER_THREAD_DEFAULT_STREAM", None);
    build.file(folder.join("layout.c")).try_compile_intermediates().unwrap();
}
