//! Reading a PNG or a JPEG.

use std::{fs, io::Cursor, path::Path};

use oplane::{Tensor, View};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Photo {
    /// `[1, height, width, channels]`: grey or RGB, with or without alpha.
    pixels: Tensor<u8>,
    /// How the camera was held, as EXIF numbers it.
    orientation: u32,
}

impl Photo {
    /// Only the strides change: no pixel is copied.
    pub fn upright_rgb(&self) -> oplane::Result<View<'_, u8>> {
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

pub fn read(path: &Path) -> Result<Photo> {
    Ok(decode(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn decode(path: &Path) -> Result<Photo> {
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
