//! Keys from a CSV file, as people and spreadsheets write them.
//!
//! The header is the first row that names every field of the key, in any order and letter case.
//! Rows above it, other columns, empty rows and rows that start with `#` are passed over.

use std::path::Path;

use csv::StringRecord;

use crate::diagnostic::suggest;
use crate::document::Document;
use crate::{Diagnostic, Key, Signature, Text, Value};

/// The most keys in one spec or file.
pub const MAX_KEYS: usize = 1_000_000;
const MAX_MIB: u64 = 256;
/// How far down the header may stand.
const HEADER_ROWS: usize = 100;

/// The keys of a file in order, repeats included.
///
/// # Errors
/// If the file has no header for these fields, or a cell is not a size or a word of its kind.
pub fn read(path: &Path, signature: &Signature) -> Result<Vec<Key>, Diagnostic> {
    Ok(rows(path, signature, false)?.into_iter().map(|(key, _)| key).collect())
}

/// The same, each with the number in its `count` column, or else 1.
///
/// # Errors
/// As for [`read`].
pub fn read_counted(path: &Path, signature: &Signature) -> Result<Vec<(Key, u64)>, Diagnostic> {
    rows(path, signature, true)
}

fn rows(path: &Path, signature: &Signature, counted: bool) -> Result<Vec<(Key, u64)>, Diagnostic> {
    let (document, fields) = (Document::read(path, MAX_MIB)?, &signature.key);
    for separator in *b",;\t|" {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(document.text.as_bytes());
        // Reading valid UTF-8 from memory with rows of any length cannot fail.
        let mut rows = reader.records().map_while(Result::ok);
        let names_all = |row: &StringRecord| fields.iter().all(|field| !columns(row, field).is_empty());
        if let Some(header) = rows.by_ref().take(HEADER_ROWS).find(names_all) {
            return Sheet { document: &document, signature, header }.keys(rows, counted);
        }
    }
    let names = fields.iter().map(Text::as_str).collect::<Vec<_>>().join(",");
    Err(document.error_at(
        0,
        format!("no row names all of the columns {names}"),
        format!("put the header `{names}` above the sizes"),
    ))
}

/// The columns that bear a field's name: in its own letter case if any do, or else in any.
fn columns(header: &StringRecord, field: &str) -> Vec<usize> {
    let bare =
        |cell: &str| cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '#')).to_owned();
    let matching = |same: &dyn Fn(String) -> bool| {
        (0..header.len()).filter(|&column| same(bare(&header[column]))).collect()
    };
    let exact: Vec<usize> = matching(&|cell| cell == field);
    if exact.is_empty() { matching(&|cell| cell.to_lowercase() == field.to_lowercase()) } else { exact }
}

struct Sheet<'a> {
    document: &'a Document,
    signature: &'a Signature,
    header: StringRecord,
}

impl Sheet<'_> {
    fn error(&self, row: &StringRecord, message: String, help: &str) -> Diagnostic {
        let offset = row.position().map_or(0, |position| position.byte() as usize);
        // The reader counts the line ends before a row as the row's.
        let rest = self.document.text.get(offset..).unwrap_or("").trim_start_matches(['\r', '\n']);
        self.document.error_at(self.document.text.len() - rest.len(), message, help)
    }

    fn value(&self, row: &StringRecord, field: &str, column: usize) -> Result<Value, Diagnostic> {
        let cell = row.get(column).unwrap_or("").trim();
        let Some(words) = self.signature.kinds.get(field) else {
            let unfit = |help| self.error(row, format!("`{cell}` in column `{field}` is not a size"), help);
            return size(cell).map(|size| Value::Int(size.cast_signed())).map_err(unfit);
        };
        let names = StringRecord::from_iter(words.iter().map(Value::to_string));
        match columns(&names, cell.trim_matches('"'))[..] {
            [place] => Ok(words[place].clone()),
            _ => Err(self.error(row, format!("`{cell}` is not a word of `{field}`"), &suggest(cell, &names))),
        }
    }

    fn keys(
        &self,
        rows: impl Iterator<Item = StringRecord>,
        counted: bool,
    ) -> Result<Vec<(Key, u64)>, Diagnostic> {
        let mut places = Vec::new();
        for field in &self.signature.key {
            match columns(&self.header, field)[..] {
                [column] if !places.contains(&column) => places.push(column),
                _ => {
                    return Err(self.error(
                        &self.header,
                        format!("it is unclear which column is `{field}`"),
                        "give each field one column",
                    ));
                }
            }
        }
        let count =
            columns(&self.header, "count").into_iter().find(|column| counted && !places.contains(column));
        let is_blank = |cell: &str| cell.trim().is_empty();
        let mut keys = Vec::new();
        for row in rows {
            if row.iter().all(is_blank) || row[0].trim_start().starts_with("# ") || row == self.header {
                continue;
            }
            if !row.iter().skip(self.header.len()).all(is_blank) {
                let help = "write sizes with no thousands separator, and name every column";
                return Err(self.error(&row, "this row has more cells than the header".into(), help));
            }
            if keys.len() == MAX_KEYS {
                return Err(self.error(&row, format!("there are over {MAX_KEYS} rows"), "split the file"));
            }
            let cell =
                |(field, &column): (&Text, &usize)| Ok((field.clone(), self.value(&row, field, column)?));
            let key = self.signature.key.iter().zip(&places).map(cell).collect::<Result<_, _>>()?;
            let count =
                count.and_then(|column| row.get(column)).filter(|cell| !is_blank(cell)).unwrap_or("1").trim();
            keys.push((
                key,
                size(count).map_err(|help| self.error(&row, format!("`{count}` is not a count"), help))?,
            ));
        }
        Ok(keys)
    }
}

/// A whole number as a spreadsheet may format it: `4096`, `4096.0`, `4096,00` or `4 096`.
fn size(cell: &str) -> Result<u64, &'static str> {
    const PLAIN: &str = "write a whole number from 0 up, such as 4096";
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some((mantissa, exponent)) = cell.split_once(['e', 'E'])
        && let Ok(exponent) = exponent.parse::<usize>()
    {
        // `4.096E+03` shows every digit, but `6.55E+04` may stand for 65536.
        let (head, tail) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        let (shown, rest) = tail
            .split_at_checked(exponent)
            .ok_or("a spreadsheet may have rounded this; format the column as plain numbers")?;
        return size(&format!("{head}{shown}"))
            .ok()
            .filter(|_| rest.bytes().all(|byte| byte == b'0'))
            .ok_or(PLAIN);
    }
    let mut whole = cell.trim_matches('"').trim_start_matches('+');
    if let Some((head, tail)) = whole.rsplit_once(['.', ',']) {
        if tail.len() == 3 && head.len() <= 3 && is_digits(head) && is_digits(tail) {
            return Err("its separator could mark thousands or decimals; write the digits alone");
        }
        if (tail.len() != 3 || is_digits(head)) && tail.bytes().all(|byte| byte == b'0') {
            whole = head;
        }
    }
    let groups: Vec<&str> = whole.split([',', '.', ' ', '\'', '_', '\u{a0}', '\u{202f}']).collect();
    let well_grouped =
        groups.len() == 1 || (groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3));
    let size = groups
        .concat()
        .parse::<i64>()
        .ok()
        .filter(|_| well_grouped && groups.iter().all(|group| is_digits(group)));
    size.map(i64::cast_unsigned).ok_or(PLAIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Result<Vec<Vec<u64>>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let signature = Signature { key: vec!["m".into(), "n".into()], ..Signature::default() };
        let keys = read(file.path(), &signature).map_err(|error| error.to_string())?;
        Ok(keys
            .iter()
            .map(|key| key.values().map(|size| size.to_string().parse().unwrap()).collect())
            .collect())
    }

    #[test]
    fn files_as_people_save_them_give_the_clean_result() {
        for text in [
            "m,n\n1,4096\n16,8\n",
            "\u{feff}M;N\r\n1;4096\r\n;\r\n16;8",
            "m\tn\r1\t4 096\r16\t8\r",
            "Layers, by size\n\nnote,n,m\n\"a, b\",4096.0,1\n\n# left out\nc, 8 , 16 ,,\n",
            "m,n\n1.00E+00,4.096e3\n1.6E+01,8\n",
            "sep=;\nm;n\n1,00;4.096,00\nm;n\n16;8\n",
        ] {
            assert_eq!(sizes(text).unwrap(), [[1, 4096], [16, 8]], "{text:?}");
        }
    }

    #[test]
    fn kinds_come_in_any_letter_case_and_rows_may_be_counted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let kinds =
            [("dtype", vec![Value::Word("f32".into()), Value::Word("bf16".into())])].into_iter().collect();
        let signature = Signature { key: vec!["n".into(), "dtype".into()], kinds, ..Signature::default() };
        std::fs::write(file.path(), "Count;DType;n\r\n1 000; BF16 ;8\r\n;f32;9\r\n").unwrap();
        let rows = read_counted(file.path(), &signature).unwrap();
        assert_eq!(
            Vec::from_iter(rows.iter().map(|(key, count)| format!("{key} {count}"))),
            ["n=8 dtype=bf16 1000", "n=9 dtype=f32 1"]
        );
        std::fs::write(file.path(), "n,dtype\n8,f23\n").unwrap();
        assert!(read(file.path(), &signature).unwrap_err().to_string().contains("did you mean `f32`?"));
    }

    #[test]
    fn a_doubtful_cell_is_named_with_its_line() {
        for (text, expected) in [
            ("m;n\r\n\r\n1;4.096\r\n", ":3:1: `4.096` in column `n`"),
            ("m,n\n1,4,096\n", ":2:1: this row has more cells"),
            ("m,n\n1,2\n-3,2\n", ":3:1: `-3` in column `m`"),
            ("m,n\n1.5,2\n", "`1.5` in column `m`"),
            ("m,n\n1024.500,2\n", "`1024.500` in column `m`"),
            ("m,n\n1,6.55E+04\n", "may have rounded this"),
            ("m,n\n1\n", "`` in column `n`"),
            ("m,n,n\n1,2,3\n", "which column is `n`"),
            ("1,2\n", "put the header `m,n`"),
        ] {
            let error = sizes(text).unwrap_err();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }
}
