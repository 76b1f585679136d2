//! Pixels inside a drawing, as PNG.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::colour::Rgb;
use super::svg::{Px, Svg};

pub struct Picture<'a> {
    pub columns: usize,
    /// Places in the palette, row by row from the top. An unfinished last row is dropped.
    pub pixels: &'a [u8],
    pub palette: &'a [Rgb],
}

impl Picture<'_> {
    pub fn draw(&self, svg: &mut Svg, [left, right]: [f64; 2], [top, bottom]: [f64; 2], smooth: bool) {
        let Some(rows) = self.pixels.len().checked_div(self.columns).filter(|&rows| rows > 0) else { return };
        let png = BASE64_STANDARD.encode(self.encode(rows).expect("the sizes agree, and memory takes any bytes"));
        let (x, y, width, height) = (Px(left), Px(top), Px(right - left), Px(bottom - top));
        let style = if smooth { "" } else { r#" image-rendering="optimizeSpeed" style="image-rendering:pixelated""# };
        write!(svg, r#"<image x="{x}" y="{y}" width="{width}" height="{height}" preserveAspectRatio="none"{style}"#);
        write!(svg, r#" xlink:href="data:image/png;base64,{png}"/>"#);
    }

    fn encode(&self, rows: usize) -> Result<Vec<u8>, png::EncodingError> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.columns as u32, rows as u32);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(self.palette.as_flattened());
        encoder.set_compression(png::Compression::Fast);
        encoder.set_filter(png::Filter::Up);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.pixels[..rows * self.columns])?;
        writer.finish()?;
        Ok(bytes)
    }
}
