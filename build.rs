fn main() {
    println!("cargo::rerun-if-changed=src/driver/nvtx.c");
    cc::Build::new()
        .file("src/driver/nvtx.c")
        .flag("-fvisibility=hidden")
        // pip's builds set CC and the others do not, which would rebuild the crate at each change.
        .emit_rerun_if_env_changed(false)
        .compile("nvtx_shim");
}
