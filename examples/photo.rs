//! Puts a PNG or JPEG through the five main operators, and writes it beside the result, which is
//! warmer and blurred: `cargo run --release --example photo -- IN OUT.png`.

#[path = "common/photo.rs"]
mod photo;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use oplane::{AvgPool, Pad, PadMode, Tensor, View};

use photo::Result;

/// For red, green and blue.
const GAINS: [f32; 3] = [1.15, 1.0, 0.8];

fn main() -> ExitCode {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(Into::into).collect();
    let result = match &paths[..] {
        [input, output] => convert(input, output),
        _ => Err("usage: photo IN OUT.png".into()),
    };
    if let Err(error) = result {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn convert(input: &Path, output: &Path) -> Result<()> {
    let photo = photo::read(input)?;
    let pair = before_and_after(photo.upright_rgb()?)?;
    write(&pair, output).map_err(|error| format!("cannot write {}: {error}", output.display()))?;
    println!("wrote {}, {} x {}", output.display(), pair.shape()[2], pair.shape()[1]);
    Ok(())
}

/// From `[1, height, width, 3]` to `[1, height, 2 * width, 3]`.
fn before_and_after(pixels: View<'_, u8>) -> oplane::Result<Tensor<f32>> {
    let radius = (pixels.shape()[1].min(pixels.shape()[2]) / 200).max(1);
    let border = Pad::new([(radius as isize, radius as isize); 2]).axes([2, 3]);

    let planes: Tensor<f32> = oplane::transpose(pixels, [0, 3, 1, 2])?;
    let warm: Tensor<f32> = oplane::mul(&planes, View::new(&GAINS, [3, 1, 1])?)?;
    let padded: Tensor<f32> = oplane::pad(&warm, &border.mode(PadMode::Reflect))?;
    let blurred: Tensor<f32> = oplane::avg_pool(&padded, &AvgPool::new([2 * radius + 1; 2]))?;
    let pair: Tensor<f32> = oplane::concat(&[planes.view(), blurred.view()], -1)?;
    oplane::transpose(&pair, [0, 2, 3, 1])
}

fn write(picture: &Tensor<f32>, path: &Path) -> Result<()> {
    // The cast saturates, which clips what the gain pushed past white.
    let bytes: Vec<_> = picture.as_slice().iter().map(|value| value.round() as u8).collect();
    let (height, width) = (picture.shape()[1].try_into()?, picture.shape()[2].try_into()?);
    let mut encoder = png::Encoder::new(File::create(path)?, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bytes)?;
    Ok(writer.finish()?)
}
