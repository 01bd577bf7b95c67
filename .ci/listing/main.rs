//! Prints the public items in a rustdoc JSON file, one a line.
//!
//! This is cargo-public-api's library, without the network clients that make the tool slow to build.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("usage: oplane-listing RUSTDOC.json")?;
    print!("{}", public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?);
    Ok(())
}
