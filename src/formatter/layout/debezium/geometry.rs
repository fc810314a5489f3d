//! The geometric types of PostgreSQL, PostGIS and MySQL, most of which Debezium gives as well-known binary.

use super::schema::{Datum, Kind, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Point,
    Box,
    Segment,
    Path,
    Polygon,
    Circle,
    Line,
    Geometry,
    Geography,
}

impl Shape {
    pub fn schema(self) -> Schema {
        let double = || Kind::Double.required();
        let srid = || ("srid", Kind::Int32.optional());
        let (name, doc, kind) = match self {
            Self::Point => (
                "Point",
                "Geometry (POINT)",
                Kind::of_fields([("x", double()), ("y", double()), ("wkb", Kind::Bytes.optional()), srid()]),
            ),
            Self::Circle => (
                "Circle",
                "Geometry (CIRCLE)",
                Kind::of_fields([("center", Self::Point.schema()), ("radius", double())]),
            ),
            Self::Line => {
                ("Line", "Geometry (LINE)", Kind::of_fields([("a", double()), ("b", double()), ("c", double())]))
            }
            Self::Geography => ("Geography", "Geography", Kind::of_fields([("wkb", Kind::Bytes.required()), srid()])),
            Self::Box | Self::Segment | Self::Path | Self::Polygon | Self::Geometry => {
                let extensions = ("extensions", Kind::Map(Kind::String.required().into()).optional());
                ("Geometry", "Geometry", Kind::of_fields([("wkb", Kind::Bytes.required()), srid(), extensions]))
            }
        };
        let version = Some(if name == "Geometry" { 2 } else { 1 });
        Schema { doc: Some(doc.into()), version, ..kind.named(&format!("io.debezium.data.geometry.{name}")) }
    }

    /// The text of a shape with no extent.
    pub fn zero(self) -> &'static str {
        match self {
            Self::Point | Self::Path | Self::Polygon => "0,0",
            Self::Circle | Self::Line => "0,0,0",
            Self::Box | Self::Segment => "0,0,0,0",
            Self::Geometry | Self::Geography => "010700000000000000",
        }
    }

    /// From MySQL's form of a `Point` or a `Geometry`: an SRID, of which 0 is none, and well-known binary.
    pub fn read_stored(self, stored: &[u8]) -> Option<Datum<'static>> {
        let (srid, wkb) = stored.split_first_chunk()?;
        let srid = Some(i32::from_le_bytes(*srid)).filter(|&srid| srid != 0);
        let (srid, bytes) =
            (srid.map_or(Datum::Null, |srid| Datum::Int(srid.into())), Datum::Bytes(wkb.to_vec().into()));
        let coordinate = |at: usize| Some(Datum::Double(f64::from_le_bytes(*wkb.get(at..)?.first_chunk()?)));
        Some(Datum::List(match self {
            Self::Point => vec![coordinate(5)?, coordinate(13)?, bytes, srid],
            _ => vec![bytes, srid, Datum::Null],
        }))
    }

    pub fn read(self, text: &str) -> Option<Datum<'static>> {
        if matches!(self, Self::Geometry | Self::Geography) {
            let bytes = hex::decode(text).ok()?;
            let srid = srid(&bytes).map_or(Datum::Null, |srid| Datum::Int(srid.into()));
            let extensions = (self == Self::Geometry).then_some(Datum::Null);
            return Some(Datum::List([Datum::Bytes(bytes.into()), srid].into_iter().chain(extensions).collect()));
        }
        let words = text.split(|c| "()[]{}<>,".contains(c)).filter(|word| !word.is_empty());
        let numbers: Vec<f64> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
        let line = |numbers: &[f64]| wkb(&[2, numbers.len() as u32 / 2], numbers);
        let ring = |numbers: &[f64]| wkb(&[3, 1, numbers.len() as u32 / 2], numbers);
        let (bytes, kind) = match (self, &numbers[..]) {
            (Self::Point, &[x, y]) => return Some(point(x, y)),
            (Self::Circle, &[x, y, radius]) => return Some(Datum::List(vec![point(x, y), Datum::Double(radius)])),
            (Self::Line, &[a, b, c]) => return Some(Datum::List([a, b, c].map(Datum::Double).into())),
            (Self::Box, &[x, y, u, v]) => (ring(&[x, y, x, v, u, v, u, y, x, y]), "box"),
            (Self::Segment, all @ [_, _, _, _]) => (line(all), "lseg"),
            (Self::Path, all) => (line(all), "path"),
            (Self::Polygon, all @ [x, y, ..]) if all.len() > 2 && all.ends_with(&[*x, *y]) => (ring(all), "polygon"),
            (Self::Polygon, all @ [x, y, ..]) => (ring(&[all, &[*x, *y]].concat()), "polygon"),
            _ => return None,
        };
        let mut extensions = vec![("type".into(), Datum::text(kind))];
        if self == Self::Path {
            extensions.push(("closed".into(), Datum::text(text.starts_with('(').to_string())));
        }
        Some(Datum::List(vec![bytes, Datum::Null, Datum::Map(extensions)]))
    }
}

fn point(x: f64, y: f64) -> Datum<'static> {
    Datum::List(vec![Datum::Double(x), Datum::Double(y), wkb(&[1], &[x, y]), Datum::Null])
}

/// `head` is the number of the shape's kind, and its counts.
fn wkb(head: &[u32], coordinates: &[f64]) -> Datum<'static> {
    const LITTLE_ENDIAN: u8 = 1;
    let head = head.iter().flat_map(|number| number.to_le_bytes());
    let coordinates = coordinates.iter().flat_map(|number| number.to_le_bytes());
    Datum::Bytes([LITTLE_ENDIAN].into_iter().chain(head).chain(coordinates).collect())
}

/// That of PostGIS's extended form, where a flag on the kind announces it.
fn srid(bytes: &[u8]) -> Option<i32> {
    let read = if *bytes.first()? == 1 { i32::from_le_bytes } else { i32::from_be_bytes };
    let word = |at: usize| bytes.get(at..)?.first_chunk().copied().map(read);
    word(5).filter(|_| word(1).is_some_and(|kind| kind & 0x2000_0000 != 0))
}
