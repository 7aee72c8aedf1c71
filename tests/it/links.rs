//! Every relative link in the Markdown files must lead to a file, and to a heading that it has.

use std::fs;
use std::path::{Path, PathBuf};

fn find_pages(folder: &Path, pages: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let path = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_built = entry.file_name() == "target" || path.join("CACHEDIR.TAG").exists();
        if entry.file_type().unwrap().is_dir() && !is_hidden && !is_built {
            find_pages(&path, pages);
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
}

/// Returns the lines that are outside blocks of code.
fn prose(page: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut is_code = false;
    for line in page.lines() {
        if line.starts_with("```") {
            is_code = !is_code;
        } else if !is_code {
            lines.push(line);
        }
    }
    lines
}

fn relative_links(page: &str) -> Vec<&str> {
    let mut links = Vec::new();
    for line in prose(page) {
        for rest in line.split("](").skip(1) {
            if let Some((link, _)) = rest.split_once(')')
                && !link.contains("://")
            {
                links.push(link);
            }
        }
    }
    links
}

/// Returns the headings' anchors, as GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for line in prose(page) {
        if line.starts_with('#') {
            let mut anchor = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            anchor.retain(|character| character.is_alphanumeric() || "-_".contains(character));
            anchors.push(anchor);
        }
    }
    anchors
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    fs::read_to_string(target).is_ok_and(|text| anchors(&text).contains(&anchor.into()))
}

#[test]
fn every_link_in_the_manual_resolves() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = Vec::new();
    find_pages(checkout, &mut pages);
    let mut links = 0;
    let mut report = String::new();
    for page in pages {
        for link in relative_links(&fs::read_to_string(&page).unwrap()) {
            links += 1;
            if !resolves(&page, link) {
                report += &format!("\n{}: {link}", page.strip_prefix(checkout).unwrap().display());
            }
        }
    }
    assert!(links > 50, "only {links} links were found");
    assert!(report.is_empty(), "these lead nowhere:{report}");
}

#[test]
fn links_and_headings_are_found_outside_code() {
    let page = "# It's `[a.b_c]`\n[x](a.md#b), [y](https://example.com)\n```\n# [z](no)\n```\n";
    assert_eq!(anchors(page), ["its-ab_c"]);
    assert_eq!(relative_links(page), ["a.md#b"]);
}
