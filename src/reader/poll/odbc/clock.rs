//! Asks a database for its time, and for the offset of the zone that applications' sessions have.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::super::database::Clock;
use crate::database::odbc::{Connection, Product};
use crate::error::{Error, Result};

pub fn read(connection: &mut Connection) -> Result<Clock> {
    let by_zone = |zone: TimeZone| {
        let now = Timestamp::now();
        let at = |hours| zone.to_offset(now + SignedDuration::from_hours(hours));
        Ok(Clock { now, offset: at(0), offset_an_hour_ago: at(-1), offset_in_an_hour: at(1) })
    };
    // Each gives the time in UTC, and the offset in seconds: now, and if it can tell, an hour ago and in an hour.
    let sql = match connection.dialect.product {
        Product::Postgres => {
            "SELECT format('%s', t AT TIME ZONE 'UTC'), extract(epoch FROM t AT TIME ZONE z - t AT TIME ZONE 'UTC')::int, \
             extract(epoch FROM s AT TIME ZONE z - s AT TIME ZONE 'UTC')::int, \
             extract(epoch FROM u AT TIME ZONE z - u AT TIME ZONE 'UTC')::int \
             FROM (SELECT now() t, now() - interval '1 hour' s, now() + interval '1 hour' u, reset_val z \
             FROM pg_settings WHERE name = 'TimeZone') it"
        }
        Product::Mysql => {
            "SELECT CAST(t AS CHAR), TIMESTAMPDIFF(SECOND, t, CONVERT_TZ(t, '+00:00', @@global.time_zone)), \
             TIMESTAMPDIFF(SECOND, s, CONVERT_TZ(s, '+00:00', @@global.time_zone)), \
             TIMESTAMPDIFF(SECOND, u, CONVERT_TZ(u, '+00:00', @@global.time_zone)) \
             FROM (SELECT UTC_TIMESTAMP(6) t, UTC_TIMESTAMP() - INTERVAL 1 HOUR s, UTC_TIMESTAMP() + INTERVAL 1 HOUR u) it"
        }
        Product::SqlServer => {
            "SELECT CONVERT(varchar(30), SYSUTCDATETIME(), 121), DATEPART(TZOFFSET, SYSDATETIMEOFFSET()) * 60"
        }
        Product::Oracle => {
            "SELECT TO_CHAR(SYS_EXTRACT_UTC(SYSTIMESTAMP), 'YYYY-MM-DD HH24:MI:SS.FF6'), \
             TO_CHAR(EXTRACT(TIMEZONE_HOUR FROM SYSTIMESTAMP) * 3600 + EXTRACT(TIMEZONE_MINUTE FROM SYSTIMESTAMP) * 60) FROM DUAL"
        }
        Product::Db2 => {
            "SELECT VARCHAR_FORMAT(CURRENT TIMESTAMP - CURRENT TIMEZONE, 'YYYY-MM-DD HH24:MI:SS.FF6'), \
             INTEGER(CURRENT TIMEZONE) / 10000 * 3600 + MOD(INTEGER(CURRENT TIMEZONE) / 100, 100) * 60 FROM SYSIBM.SYSDUMMY1"
        }
        // Its own functions give UTC.
        Product::Sqlite => return by_zone(TimeZone::UTC),
        Product::Generic => return by_zone(TimeZone::system()),
    };
    let rows = connection.rows(sql, &[])?;
    let clock = rows.first().and_then(|row| {
        let offset = |place| Offset::from_seconds(row.cells().nth(place)?.text()?.trim().parse().ok()?).ok();
        let now = Offset::UTC.to_timestamp(row.get(0).text()?.parse::<DateTime>().ok()?).ok()?;
        let at = |place| offset(place).or(offset(1));
        Some(Clock { now, offset: at(1)?, offset_an_hour_ago: at(2)?, offset_in_an_hour: at(3)? })
    });
    clock.ok_or_else(|| Error::retry("the database has not told its time through ODBC"))
}
