//! The least and the greatest of a column's values, by which engines pass over files. Pure.

use std::cmp::Ordering;

use crate::target::lake::field::Scalar;
use crate::target::lake::record;

#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub nulls: u64,
    pub nans: u64,
    range: Option<(Vec<u8>, Vec<u8>)>,
}

#[inline]
fn compare(kind: Scalar, one: &[u8], other: &[u8]) -> Ordering {
    match kind {
        Scalar::Float | Scalar::Double => record::float(one).total_cmp(&record::float(other)),
        Scalar::Decimal(..) => record::decimal(one).cmp(&record::decimal(other)),
        Scalar::String | Scalar::Binary | Scalar::Uuid => one.cmp(other),
        _ => record::int(one).cmp(&record::int(other)),
    }
}

impl Bounds {
    #[inline]
    pub fn add(&mut self, kind: Scalar, value: Option<&[u8]>) {
        let Some(value) = value else { return self.nulls += 1 };
        if matches!(kind, Scalar::Float | Scalar::Double) && record::float(value).is_nan() {
            return self.nans += 1;
        }
        let (least, greatest) = self.range.get_or_insert_with(|| (value.into(), value.into()));
        if compare(kind, value, greatest).is_gt() {
            value.clone_into(greatest);
        } else if compare(kind, value, least).is_lt() {
            value.clone_into(least);
        }
    }

    /// In Iceberg's form for single values. Text and bytes are cut to `longest`, and still enclose all values.
    pub fn lower(&self, kind: Scalar, longest: usize) -> Option<Vec<u8>> {
        let (least, _) = self.range.as_ref()?;
        Some(match kind {
            Scalar::String => String::from_utf8_lossy(least).chars().take(longest).collect::<String>().into(),
            Scalar::Binary => least[..least.len().min(longest)].into(),
            _ => single_value(kind, least),
        })
    }

    pub fn upper(&self, kind: Scalar, longest: usize) -> Option<Vec<u8>> {
        let (_, greatest) = self.range.as_ref()?;
        match kind {
            Scalar::String if greatest.len() > longest => {
                let text = String::from_utf8_lossy(greatest);
                let mut start: Vec<_> = text.chars().take(longest).collect();
                if text.chars().nth(longest).is_some() {
                    let next = std::iter::from_fn(|| start.pop()).find_map(|last| char::from_u32(last as u32 + 1))?;
                    start.push(next);
                }
                Some(String::from_iter(start).into())
            }
            Scalar::Binary if greatest.len() > longest => {
                let last = greatest[..longest].iter().rposition(|&byte| byte < u8::MAX)?;
                Some([&greatest[..last], &[greatest[last] + 1]].concat())
            }
            _ => Some(single_value(kind, greatest)),
        }
    }
}

fn single_value(kind: Scalar, value: &[u8]) -> Vec<u8> {
    match kind {
        Scalar::Boolean => value[..1].into(),
        Scalar::Int | Scalar::Date => value[..4].into(),
        Scalar::Float => (record::float(value) as f32).to_le_bytes().into(),
        Scalar::Decimal(..) => record::decimal_bytes(record::decimal(value)),
        _ => value.into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn bounds_that_are_cut_short_enclose_every_value(texts in prop::collection::vec("[aé\u{d7ff}\u{10ffff}]{0,5}", 1..5)) {
            let mut bounds = Bounds::default();
            texts.iter().for_each(|text| bounds.add(Scalar::String, Some(text.as_bytes())));
            for kind in [Scalar::String, Scalar::Binary] {
                let (lower, upper) = (bounds.lower(kind, 2).unwrap(), bounds.upper(kind, 2));
                for text in &texts {
                    prop_assert!(*lower <= *text.as_bytes() && upper.as_ref().is_none_or(|it| *text.as_bytes() <= **it));
                }
            }
        }
    }
}
