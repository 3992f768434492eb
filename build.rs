//! Has the linker keep the code that an idle server never runs apart from the rest.

use std::env;

const LAYOUT: &str = "src/sys/layout.ld";

fn main() {
    println!("cargo::rerun-if-changed={LAYOUT}");
    let variable = |name| env::var(name).unwrap_or_default();
    // Only where the linker is the toolchain's usual one: not every linker reads such a script.
    let is_usual = variable("TARGET") == "x86_64-unknown-linux-gnu"
        && variable("RUSTC_LINKER").is_empty()
        && variable("CARGO_ENCODED_RUSTFLAGS").is_empty();
    if is_usual && variable("PROFILE") == "release" {
        println!("cargo::rustc-link-arg-bins=-T{}/{LAYOUT}", variable("CARGO_MANIFEST_DIR"));
    }
}
