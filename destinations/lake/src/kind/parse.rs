//! A type as `columns` names it, in any letter case.

use super::{Column, Kind, MAX_NESTING};

pub const FORMS: &str = "string, long, double, boolean, json, timestamp, date, list<TYPE>, \
    map<string, TYPE>, struct<NAME: TYPE, ...>, or decimal(PRECISION,SCALE) with a precision up to 38; \
    quote a type that has a comma";

impl Kind {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser(text);
        parser.kind(0).filter(|_| parser.0.trim().is_empty())
    }
}

/// Holds the text that is left.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn kind(&mut self, depth: usize) -> Option<Kind> {
        match &*self.word()?.to_lowercase() {
            "timestamp" => Some(Kind::Timestamp),
            "date" => Some(Kind::Date),
            "decimal" => {
                self.take('(')?;
                let precision = self.word()?.parse().ok()?;
                let scale = match self.take(',') {
                    Some(()) => self.word()?.parse().ok()?,
                    None => 0,
                };
                self.take(')').and(Kind::decimal(precision, scale))
            }
            name if depth < MAX_NESTING && self.take('<').is_some() => {
                let kind = self.nested(name, depth + 1)?;
                self.take('>').map(|()| kind)
            }
            name => (Kind::PLAIN.into_iter()).find_map(|it| (it.0 == name).then_some(it.1)),
        }
    }

    fn nested(&mut self, name: &str, depth: usize) -> Option<Kind> {
        match name {
            "list" | "array" => Some(Kind::List(self.kind(depth)?.into())),
            "map" if self.kind(depth)? == Kind::String => {
                self.take(',')?;
                Some(Kind::Map(self.kind(depth)?.into()))
            }
            "struct" => {
                let mut fields: Vec<Column> = Vec::new();
                while fields.is_empty() || self.take(',').is_some() {
                    let is_new = |name: &&str| !fields.iter().any(|it| it.clashes_with(name));
                    let name = self.word().filter(is_new)?;
                    // SQL dialects write a field with a colon or without.
                    self.take(':');
                    fields.push(Column::new(name, self.kind(depth)?));
                }
                Some(Kind::Struct(fields))
            }
            _ => None,
        }
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        let end = text.find(|c: char| c.is_whitespace() || "<>(),:".contains(c));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        Some(word).filter(|it| !it.is_empty())
    }

    fn take(&mut self, sign: char) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(sign)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_read_however_it_is_spaced_and_a_wrong_one_is_not() {
        let read = |text| Kind::parse(text).map(|it| it.to_string());
        assert_eq!(
            read(" Array< STRUCT<Sku string,price:Decimal( 12 , 2 ),tags: map<string,date>> >"),
            Some("list<struct<Sku: string, price: decimal(12,2), tags: map<string, date>>>".into())
        );
        let deep = format!("{}long{}", "list<".repeat(17), ">".repeat(17));
        for wrong in [
            "",
            "int",
            "decimal",
            "decimal(12",
            "decimal(39,0)",
            "decimal(2,3)",
            "long long",
            "map<long, long>",
            "struct<>",
            "struct<a: long, A: long>",
            &deep,
        ] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
