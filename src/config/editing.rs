//! Changes values in a TOML file that the user writes, and keeps every other byte of it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use similar::DiffTag;
use toml_edit::{DocumentMut, Item, Value};

use super::user_file::UserFile;
use crate::sys::write_private;

/// Sets each key, which is given by its path through the tables.
pub fn set_values(path: &Path, values: &[(&[&str], &str)]) -> Result<()> {
    change_text(path, |text| {
        let mut document: DocumentMut = text.parse()?;
        for (key, value) in values {
            set(document.as_item_mut(), key, value)?;
        }
        Ok(document.to_string())
    })
}

/// Adds tables at the end of the file.
pub fn append_tables(path: &Path, tables: &str) -> Result<()> {
    change_text(path, |text| {
        let longer = if text.is_empty() { tables.into() } else { format!("{text}\n{tables}") };
        longer.parse::<DocumentMut>()?;
        Ok(longer)
    })
}

fn change_text(path: &Path, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
    let edit = || -> Result<Vec<u8>> {
        let text = UserFile::read(path)?.map(|file| file.text).unwrap_or_default();
        with_own_bytes(&fs::read(path).unwrap_or_default(), &change(text)?)
    };
    let edited = edit().with_context(|| format!("cannot update {}", path.display()))?;
    let real = path.canonicalize().unwrap_or(path.into());
    let permissions = real.metadata().map(|file| file.permissions());
    write_private(&real, &edited)?;
    if let Ok(permissions) = permissions {
        fs::set_permissions(real, permissions)?;
    }
    Ok(())
}

fn set(item: &mut Item, key: &[&str], text: &str) -> Result<()> {
    let Some((name, rest)) = key.split_first() else {
        let mut value = Value::from(text);
        // The decor is the spacing and the comment around a value.
        if let Some(old) = item.as_value() {
            value.decor_mut().clone_from(old.decor());
        }
        *item = value.into();
        return Ok(());
    };
    let table = item.as_table_like_mut().with_context(|| format!("`{name}` is not in a table"))?;
    let mut absent = toml_edit::Table::new();
    absent.set_implicit(true);
    set(table.entry(name).or_insert(absent.into()), rest, text)
}

/// `edited`, with the original's byte-order mark and line endings, and its bytes in each unchanged
/// line.
fn with_own_bytes(original: &[u8], edited: &str) -> Result<Vec<u8>> {
    let (encoding, mark) =
        encoding_rs::Encoding::for_bom(original).unwrap_or((encoding_rs::UTF_8, 0));
    ensure!(encoding == encoding_rs::UTF_8, "it is {}; change it by hand", encoding.name());
    let (mark, original) = original.split_at(mark);
    let ending: &[u8] = if original.contains_str("\r\n") { b"\r\n" } else { b"\n" };
    let own: Vec<&[u8]> = original.lines_with_terminator().collect();
    let old: Vec<_> = original.lines().map(String::from_utf8_lossy).collect();
    let new: Vec<_> = edited.lines().map(std::borrow::Cow::from).collect();
    let mut bytes = mark.to_vec();
    let [old_bytes, new_bytes] =
        [&old, &new].map(|lines| Vec::from_iter(lines.iter().map(|line| line.as_bytes())));
    for op in crate::text::compare(&old_bytes, &new_bytes).ops() {
        let (tag, old_lines, new_lines) = op.as_tag_tuple();
        if tag == DiffTag::Equal {
            bytes.extend(own[old_lines].concat());
            continue;
        }
        ensure!(
            own[old_lines.clone()].iter().all(|line| line.is_utf8()),
            "line {} is not UTF-8; change it by hand",
            old_lines.start + 1
        );
        if bytes.len() > mark.len() && !bytes.ends_with(b"\n") {
            bytes.extend(ending);
        }
        for line in new[new_lines].iter() {
            bytes.extend([line.as_bytes(), ending].concat());
        }
        // A last line that had no ending gets none.
        if own[old_lines].last().is_some_and(|line| !line.ends_with(b"\n")) {
            bytes.truncate(bytes.len() - ending.len());
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_changes_or_nothing_does() {
        let cases: [(&[u8], &[u8]); _] = [
            (b"theme  =  'a'   # mine\n", b"theme  =  \"dark\"   # mine\n"),
            (
                b"\xef\xbb\xbf# a\r\ntheme = 'a'\r\nmouse = true",
                b"\xef\xbb\xbf# a\r\ntheme = \"dark\"\r\nmouse = true",
            ),
            (b"# caf\xe9\n# why\ntheme = 'a'", b"# caf\xe9\n# why\ntheme = \"dark\""),
            (
                b"mouse = true\r\n[budget] # \xe9\r\n",
                b"mouse = true\r\ntheme = \"dark\"\r\n[budget] # \xe9\r\n",
            ),
            (b"mouse = true", b"mouse = true\ntheme = \"dark\"\n"),
            (b"theme = 'a' # caf\xe9\n", b"theme = 'a' # caf\xe9\n"),
            (b"\xff\xfe#\0\n\0", b"\xff\xfe#\0\n\0"),
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        for (before, after) in cases {
            fs::write(&file, before).unwrap();
            assert_eq!(set_values(file.path(), &[(&["theme"], "dark")]).is_ok(), before != after);
            assert_eq!(fs::read(&file).unwrap().as_bstr(), after.as_bstr());
        }
    }
}
