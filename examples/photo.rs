//! Puts a PNG or JPEG through the five main operators, and writes it beside the result, which is
//! warmer and blurred: `cargo run --release --example photo -- IN OUT.png`.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use oplane::{AvgPool, Pad, PadMode, Tensor, View};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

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
    let photo = read(input).map_err(|error| format!("cannot read {}: {error}", input.display()))?;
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

struct Photo {
    /// `[1, height, width, channels]`: grey or RGB, with or without alpha.
    pixels: Tensor<u8>,
    /// How the camera was held, as EXIF numbers it.
    orientation: u32,
}

impl Photo {
    /// Only the strides change: no pixel is copied.
    fn upright_rgb(&self) -> oplane::Result<View<'_, u8>> {
        let shape = self.pixels.shape();
        let colours = self.pixels.view().slice(3, 0..if shape[3] < 3 { 1 } else { 3 })?;
        let mut view = colours.broadcast([1, shape[1], shape[2], 3])?;
        if matches!(self.orientation, 5..=8) {
            view = view.permute([0, 2, 1, 3])?;
        }
        if matches!(self.orientation, 3 | 4 | 7 | 8) {
            view = view.reverse(1)?;
        }
        if matches!(self.orientation, 2 | 3 | 6 | 7) {
            view = view.reverse(2)?;
        }
        Ok(view)
    }
}

fn read(path: &Path) -> Result<Photo> {
    let file = fs::read(path)?;
    let (bytes, (width, height)) = if file.starts_with(b"\x89PNG") {
        let mut decoder = png::Decoder::new(Cursor::new(&file));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        let mut bytes = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
        let frame = reader.next_frame(&mut bytes)?;
        (bytes, (frame.width as usize, frame.height as usize))
    } else if file.starts_with(b"\xff\xd8") {
        let mut decoder = zune_jpeg::JpegDecoder::new(Cursor::new(&file));
        (decoder.decode()?, decoder.dimensions().ok_or("it has no size")?)
    } else {
        return Err("it is neither a PNG nor a JPEG".into());
    };
    let channels = bytes.len().checked_div(width * height).ok_or("it has no pixels")?;
    let exif = exif::Reader::new().read_from_container(&mut Cursor::new(&file)).ok();
    let orientation = exif.and_then(|exif| {
        exif.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)
    });
    let pixels = Tensor::new(bytes, [1, height, width, channels])?;
    Ok(Photo { pixels, orientation: orientation.unwrap_or(1) })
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
