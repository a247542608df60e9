//! Chart archives and repository indexes.

use fleet_charts::{Index, unpack};

const TAR_BLOCK: usize = 512;

pub fn run(input: &[u8]) {
    if let Ok(index) = Index::read(input) {
        index.select("web", ">=1.0.0-0").ok();
    }
    for archive in [input, &with_tar_checksums(input)] {
        for name in unpack(archive).unwrap_or_default().keys() {
            assert!(name.split('/').all(|step| !matches!(step, "" | "." | "..")), "{name:?} may leave the chart");
        }
    }
}

/// Without this, hardly any changed header would get past its checksum.
fn with_tar_checksums(input: &[u8]) -> Vec<u8> {
    let mut archive = input.to_vec();
    for header in archive.chunks_exact_mut(TAR_BLOCK).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    archive
}
