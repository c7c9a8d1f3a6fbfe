//! Dealing the fields of a row group's points out to their columns.

use sdp_engine::connection::Written;
use sdp_formats::json::members;
use sdp_formats::text::printable;

use super::column::{Cells, Sparse};
use crate::kind::{Column, Kind};
use crate::parquet::columns::{self, Columns, Fields};
use crate::parquet::gather::Entry;
use crate::parquet::ids::Key;
use crate::parquet::values::{Fit, fit, sibling_kind};

/// Where each value goes. A file has all the columns that the lake has when it is written.
pub struct Layout {
    /// All but those of a type that we do not write.
    pub columns: Vec<Column>,
    fields: Fields,
    /// One for each of `fields`.
    places: Vec<Option<Place>>,
    /// A survey has found that no more columns are to be had, so a value without one is a misfit.
    pub is_complete: bool,
}

struct Place {
    /// `None` if it is of a type that we do not write.
    own: Option<usize>,
    siblings: Vec<usize>,
}

impl Layout {
    pub fn new(all: &Columns, is_complete: bool) -> Self {
        let mut ours = Columns::default();
        for column in all.all.iter().filter(|it| it.kind != Kind::Foreign) {
            ours.keep(&column.name, &column.kind);
        }
        let mut fields = Fields::default();
        for field in all.all.iter().filter_map(|it| columns::field_of(&it.name)) {
            fields.add(field);
        }
        let place = |field: &String| {
            let name = columns::column_of(field).filter(|name| all.find(name).is_some())?;
            let sibling = |(_, kind): (_, Kind)| {
                let found = ours.find(&columns::sibling_of(&name, &kind));
                found.filter(|it| *it.1 == kind).map(|it| it.0)
            };
            Some(Place {
                own: ours.find(&name).map(|it| it.0),
                siblings: Kind::PLAIN.into_iter().filter_map(sibling).collect(),
            })
        };
        Self {
            places: fields.names.iter().map(place).collect(),
            columns: ours.all,
            fields,
            is_complete,
        }
    }

    /// `None` if the lake has no such column, or has given that name to one of another type.
    fn generated(&self, name: &str) -> Option<usize> {
        let (_, kind) = columns::GENERATED.iter().find(|it| it.0 == name)?;
        (self.columns.iter()).position(|it| it.name == name && it.kind == *kind)
    }
}

/// What the rows of a file have in common.
#[derive(Clone, Copy)]
pub struct Common<'a> {
    pub stream: &'a str,
    pub has_checksums: bool,
    /// The topic and partition that a source read them from.
    pub source: Option<(&'a str, u32)>,
}

/// A value has no column yet.
pub struct ColumnLacking;

pub struct Group<'a> {
    /// One for each of the layout's columns.
    pub cells: Vec<Cells<'a>>,
    pub rows: usize,
    pub bytes: usize,
    pub written: Written,
    partition: u32,
    /// The columns for a row's time, number, checksum, partition and offset.
    integers: [Option<usize>; 5],
    rest: Option<usize>,
    key: Option<usize>,
    key_hex: Option<usize>,
}

impl<'a> Group<'a> {
    pub fn new(layout: &Layout, common: Common<'a>) -> Self {
        let mut cells = Vec::from_iter(
            layout
                .columns
                .iter()
                .map(|_| Cells::Json(Sparse::default())),
        );
        let mut generate = |name, own: Option<Cells<'a>>| {
            let (at, own) = layout.generated(name).zip(own)?;
            cells[at] = own;
            Some(at)
        };
        let integers = |is_used: bool| is_used.then(|| Cells::Integers(Vec::new()));
        let is_read = common.source.is_some();
        generate(columns::STREAM, Some(Cells::Same(common.stream)));
        generate(columns::TOPIC, common.source.map(|it| Cells::Same(it.0)));
        Self {
            integers: [
                generate(columns::TIME, integers(true)),
                generate(columns::NUMBER, integers(true)),
                generate(columns::CHECKSUM, integers(common.has_checksums)),
                generate(columns::PARTITION, integers(is_read)),
                generate(columns::OFFSET, integers(is_read)),
            ],
            rest: generate(columns::REST, Some(Cells::Text(Sparse::default()))),
            key: generate(columns::KEY, Some(Cells::Text(Sparse::default()))),
            key_hex: generate(columns::KEY_HEX, Some(Cells::Text(Sparse::default()))),
            partition: common.source.map_or(0, |it| it.1),
            cells,
            rows: 0,
            bytes: 0,
            written: Written::default(),
        }
    }

    /// After an error, the group is of no more use.
    #[inline]
    pub fn add(
        &mut self,
        layout: &mut Layout,
        entry: Entry<'_>,
        key: Key,
    ) -> Result<(), ColumnLacking> {
        layout.fields.next_row();
        let mut rest = Vec::new();
        for (position, member) in members(entry.point).enumerate() {
            if member.value == b"null" {
                continue;
            }
            let field = layout.fields.find(position, member.name, false);
            if field.is_some_and(|field| self.put_value(layout, field, member.value)) {
                continue;
            }
            self.written.misfit_values += 1;
            self.written.last_misfit.get_or_insert_with(|| {
                let name = printable(&String::from_utf8_lossy(member.name));
                format!(
                    "the field {name} cannot have its own column, and is stored in {}; if the lake \
                     has too many columns, list the field in `columns`",
                    columns::REST
                )
            });
            let opening = if rest.is_empty() { b"{\"" } else { b",\"" };
            rest.extend([opening, member.name, b"\":", member.value].concat());
        }
        if !rest.is_empty() {
            rest.push(b'}');
            let column = self.rest.filter(|_| layout.is_complete);
            self.put(column.ok_or(ColumnLacking)?, &rest);
        }
        match (entry.record_key, self.key, self.key_hex) {
            (Some(key), Some(column), _) if str::from_utf8(key).is_ok() => self.put(column, key),
            (Some(key), _, Some(column)) => {
                let hex: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
                self.put(column, hex.as_bytes());
            }
            _ => {}
        }
        let integers = [
            entry.micros,
            key.number.cast_signed(),
            key.checksum.into(),
            self.partition.into(),
            entry.offset.cast_signed(),
        ];
        for (column, value) in self.integers.into_iter().zip(integers) {
            if let Some(Cells::Integers(all)) = column.map(|at| &mut self.cells[at]) {
                all.push(value);
                self.bytes += size_of::<i64>();
            }
        }
        self.written.undated_points += u64::from(entry.is_undated);
        self.rows += 1;
        Ok(())
    }

    /// Returns whether the value can be had whole from its field's columns.
    #[inline]
    fn put_value(&mut self, layout: &Layout, field: usize, json: &[u8]) -> bool {
        let Some(place) = &layout.places[field] else {
            return false;
        };
        let fits = (place.own).map_or(Fit::Not, |own| fit(&layout.columns[own].kind, json));
        if let Some(own) = place.own.filter(|_| fits != Fit::Not) {
            self.put(own, json);
        }
        if fits == Fit::Whole {
            return true;
        }
        let kind = sibling_kind(json);
        let Some(&sibling) = (place.siblings.iter()).find(|&&at| layout.columns[at].kind == kind)
        else {
            return false;
        };
        self.put(sibling, json);
        if fits != Fit::Rounded {
            self.written.misfit_values += 1;
            self.written.last_misfit.get_or_insert_with(|| {
                let (field, column) = (&layout.fields.names[field], &layout.columns[sibling].name);
                format!(
                    "a value of {field} does not fit its column's type, and is stored in {column}"
                )
            });
        }
        true
    }

    #[inline]
    fn put(&mut self, column: usize, value: &[u8]) {
        if let Cells::Json(values) | Cells::Text(values) = &mut self.cells[column] {
            self.bytes += values.put(self.rows, value);
        }
    }
}
