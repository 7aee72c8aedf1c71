//! Images, kept beside the logs in files named by their hash.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use imagesize::ImageType;

use crate::message::Image;
use crate::sys::write_private;
use crate::text::{figures, sha256};

/// The tightest limits among the providers: 5 MB once it is base64, and 8,000 pixels a side.
const MAX_IMAGE_BYTES: usize = 3_750_000;
const MAX_IMAGE_SIDE: usize = 8_000;

pub struct Attachments(PathBuf);

impl Attachments {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn media_type(bytes: &[u8]) -> Option<&'static str> {
        match imagesize::image_type(bytes).ok()? {
            ImageType::Png => Some("image/png"),
            ImageType::Jpeg => Some("image/jpeg"),
            ImageType::Gif if matches!(bytes.get(4..6), Some(b"7a" | b"9a")) => Some("image/gif"),
            ImageType::Webp => Some("image/webp"),
            _ => None,
        }
    }

    /// Refuses what a provider would, because one bad image spoils every later request.
    pub fn store(&self, name: &str, bytes: &[u8]) -> Result<Image> {
        let media_type = Self::media_type(bytes)
            .with_context(|| format!("{name} is not a PNG, JPEG, GIF or WebP image"))?;
        let size = imagesize::blob_size(bytes)
            .ok()
            .with_context(|| format!("{name} is a damaged image"))?;
        ensure!(
            bytes.len() <= MAX_IMAGE_BYTES && size.width.max(size.height) <= MAX_IMAGE_SIDE,
            "{name} is over the limit for an image, {} bytes and {MAX_IMAGE_SIDE} pixels a \
             side; scale it down",
            figures::count(Some(MAX_IMAGE_BYTES as u64))
        );
        let sha256 = sha256(bytes);
        write_private(&self.0.join(&sha256), bytes)?;
        Ok(Image { name: name.into(), media_type: media_type.into(), sha256 })
    }

    pub fn has(&self, image: &Image) -> bool {
        self.0.join(&image.sha256).is_file()
    }

    pub fn base64(&self, image: &Image) -> Option<String> {
        let is_hash = image.sha256.chars().all(|c| c.is_ascii_hexdigit());
        let bytes = is_hash.then(|| fs::read(self.0.join(&image.sha256)))?.ok()?;
        Some(BASE64_STANDARD.encode(bytes))
    }
}
