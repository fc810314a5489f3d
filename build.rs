//! `odbc-sys` asks the linker for libodbc. This gives it an empty one, since `src/database/odbc/library.rs` loads the real
//! library on first use. The program therefore builds and starts without unixODBC.

fn main() -> std::io::Result<()> {
    let folder = std::env::var("OUT_DIR").map_err(std::io::Error::other)?;
    println!("cargo::rerun-if-changed=build.rs\ncargo::rustc-link-search=native={folder}");
    std::fs::write(format!("{folder}/libodbc.a"), "!<arch>\n")
}
