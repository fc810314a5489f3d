//! What a failed request means. The library gives the server's status and answer only as text.

use object_store::Error as Failure;

use crate::error::{Error, root_cause};
use crate::target::lake::store::names::without_values;
use crate::tls_failure::{self, TlsFailure};

fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// A missing bucket, or a server that is not S3, answers 404 too.
pub fn is_missing_file(failure: &Failure) -> bool {
    element(&failure.to_string(), "Code") == Some("NoSuchKey")
}

pub fn explain(failure: &Failure, verb: &str, url: &str) -> Error {
    let text = failure.to_string();
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let code = element(&text, "Code").unwrap_or_default();
    let answer = match status {
        Some(status) => format!("{status} {code} {}", element(&text, "Message").unwrap_or_default()),
        None => root_cause(failure),
    };
    let what = format!("cannot {verb} {}: {}", without_values(url), without_values(answer.trim()));
    if let Some(TlsFailure::ServerUntrusted | TlsFailure::NotTls) = TlsFailure::of(failure) {
        return Error::stop(
            format!("no TLS connection to the S3 server: {}", tls_failure::details(failure)),
            "check the scheme and the host of target.s3.endpoint, and name the server's authority in target.s3.ca_file",
        );
    }
    let is_elsewhere = text.contains("redirect without LOCATION");
    match (status, code) {
        // The next attempt reads the keys again, and signs with the time that it has then.
        (_, "ExpiredToken" | "TokenRefreshRequired") => Error::retry(what).with_fix("renew the temporary key"),
        (_, "RequestTimeTooSkewed") => Error::retry(what).with_fix("set this machine's clock"),
        (_, "RequestTimeout" | "IncompleteBody" | "NoSuchUpload" | "NoSuchKey" | "InvalidPart" | "BadDigest") => {
            Error::retry(what)
        }
        (_, "NoSuchBucket") => {
            Error::stop(format!("the bucket does not exist: {what}"), "make the bucket, or correct target.url")
        }
        (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "InvalidTokenId") => Error::stop(
            format!("the S3 server does not accept the key: {what}"),
            "check target.s3.access_key_id and target.s3.secret_access_key, or the AWS_ variables or profile",
        ),
        _ if is_elsewhere || ["AuthorizationHeaderMalformed", "PermanentRedirect"].contains(&code) => Error::stop(
            format!("the bucket is in another region: {what}"),
            "set target.s3.region to the bucket's region",
        ),
        (Some(401 | 403), _) => Error::stop(
            format!("the S3 server denies access: {what}"),
            "grant s3:ListBucket on the bucket, and s3:GetObject, PutObject, DeleteObject and AbortMultipartUpload below target.url",
        ),
        (Some(408 | 409 | 416 | 429), _) => Error::retry(what),
        (Some(400..=499 | 501), _) => Error::stop(
            format!("the S3 server refuses a request: {what}"),
            "check that target.s3.endpoint names the S3 port of the server, and target.s3.path_style",
        ),
        (None, _) if text.contains("/latest/api/token") => {
            Error::retry(format!("{what}, when asked for the instance's role"))
                .with_fix("outside EC2, set target.s3.access_key_id and target.s3.secret_access_key")
        }
        _ => Error::retry(what),
    }
}
