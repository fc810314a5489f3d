//! Makes the S3 client. For each choice the settings win over the `AWS_` variables, and those over the profile.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::{BackoffConfig, Certificate, ClientOptions, RetryConfig, StaticCredentialProvider};
use reqwest::Url;

use super::profile::{self, Variables};
use super::signing::OpenSsl;
use crate::config::{S3, Secret, read_text};
use crate::error::{Error, Result, root_cause};

/// The variables that the library takes as they are.
const PASSED_ON: [&str; 10] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_ENDPOINT_URL_STS",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_REQUEST_PAYER",
    "AWS_DISABLE_BULK_DELETE",
    "AWS_SERVER_SIDE_ENCRYPTION",
];

pub fn build(bucket: &str, settings: &S3, folder: &Path) -> Result<AmazonS3> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_str()?.trim().to_owned())))
        .filter(|(_, value)| !value.is_empty())
        .collect();
    Sources::read(settings, variables)?.builder(bucket, folder)?.build().map_err(|error| {
        Error::settings(format!("cannot set up the S3 client: {}", root_cause(&error)), "check [target.s3]")
    })
}

struct Sources<'a> {
    settings: &'a S3,
    variables: Variables,
    profile: BTreeMap<String, String>,
}

impl<'a> Sources<'a> {
    fn read(settings: &'a S3, variables: Variables) -> Result<Self> {
        let name = settings.profile.as_ref().or(variables.get("AWS_PROFILE"));
        // Keys in the settings are for a server of their own, which the user's default profile knows nothing about.
        let is_wanted = settings.profile.is_some() || settings.access_key_id.is_none();
        let profile = if is_wanted { profile::read(name.map(String::as_str), &variables)? } else { BTreeMap::new() };
        Ok(Self { settings, variables, profile })
    }

    fn choose<'s>(&'s self, setting: Option<&'s str>, variables: &[&str], key: &str) -> Option<&'s str> {
        let inherited = || variables.iter().find_map(|&name| self.variables.get(name)).or(self.profile.get(key));
        setting.map(str::trim).or_else(|| inherited().map(String::as_str))
    }

    fn builder(&self, bucket: &str, folder: &Path) -> Result<AmazonS3Builder> {
        let settings = self.settings;
        let region = self.choose(settings.region.as_deref(), &["AWS_REGION", "AWS_DEFAULT_REGION"], "region");
        let region = region.unwrap_or("us-east-1");
        if region.is_empty() || !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Error::settings(format!("{region:?} is not a region"), "write target.s3.region as eu-west-1"));
        }
        let endpoint =
            self.choose(settings.endpoint.as_deref(), &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url");
        let is_path_style = settings.path_style.unwrap_or(endpoint.is_some() || bucket.contains('.'));
        // The service retries too, and says so in its status.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(region)
            .with_virtual_hosted_style_request(!is_path_style)
            .with_crypto_provider(Arc::new(OpenSsl))
            .with_retry(RetryConfig { backoff, max_retries: 4, retry_timeout: settings.timeout })
            .with_client_options(self.options(folder)?);
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(address(endpoint, (!is_path_style).then_some(bucket))?);
        }
        for name in PASSED_ON {
            if let (Some(value), Ok(key)) = (self.variables.get(name), name.to_ascii_lowercase().parse()) {
                builder = builder.with_config(key, value);
            }
        }
        if let Some(key) = &settings.kms_key_id {
            builder = builder.with_sse_kms_encryption(key);
        }
        self.log_in(builder)
    }

    fn options(&self, folder: &Path) -> Result<ClientOptions> {
        let timeout = self.settings.timeout;
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(timeout);
        let options = options.with_connect_timeout(timeout.min(Duration::from_secs(10)));
        let given = self.settings.ca_file.as_deref().and_then(Path::to_str);
        let Some(file) = self.choose(given, &["AWS_CA_BUNDLE"], "ca_bundle") else { return Ok(options) };
        let fix = "name a file of PEM certificates in target.s3.ca_file";
        let certificates = Certificate::from_pem_bundle(read_text(&folder.join(file), fix)?.as_bytes());
        let certificates = certificates.ok().filter(|all| !all.is_empty());
        let certificates = certificates.ok_or_else(|| Error::settings(format!("{file} holds no certificate"), fix))?;
        Ok(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
    }

    /// The order is that of AWS's own tools. All parts of a key come from one place.
    fn log_in(&self, mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let S3 { access_key_id, secret_access_key, session_token, profile, .. } = self.settings;
        let secrets = [secret_access_key, session_token].map(|secret| secret.as_ref().map(Secret::expose));
        let parts = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
        let has = |name: &str| self.variables.contains_key(name);

        let mut key = whole_key("[target.s3]", [access_key_id.as_deref(), secrets[0], secrets[1]])?;
        if key.is_none() && profile.is_none() {
            let of_variable = |part: &str| self.variables.get(&part.to_ascii_uppercase()).map(String::as_str);
            key = whole_key("the environment", parts.map(of_variable))?;
            if key.is_none() && has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN") {
                return Ok(builder);
            }
        }
        let of_profile = |name: &str| self.profile.get(name).map(String::as_str);
        if key.is_none() {
            if let (Some(file), Some(role)) = (of_profile("web_identity_token_file"), of_profile("role_arn")) {
                return Ok(builder.with_config(Key::WebIdentityTokenFile, file).with_config(Key::RoleArn, role));
            }
            let others = ["role_arn", "credential_process", "sso_session", "sso_start_url", "login_session"];
            if let Some(other) = others.into_iter().find(|name| of_profile(name).is_some()) {
                return Err(Error::settings(
                    format!("the AWS profile logs in with {other}, which is not supported"),
                    "use an access key, a web identity, or the role of the container or the instance",
                ));
            }
            key = whole_key("the AWS profile", parts.map(of_profile))?;
        }
        if let Some(key) = key {
            return Ok(builder.with_credentials(Arc::new(StaticCredentialProvider::new(key))));
        }
        let in_container = has("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
            || has("AWS_CONTAINER_CREDENTIALS_FULL_URI") && has("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
        let no_instance =
            self.variables.get("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        if no_instance && !in_container {
            return Err(Error::settings(
                "there is no key for S3",
                "set target.s3.access_key_id and target.s3.secret_access_key, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ));
        }
        if let Some(endpoint) = self.variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
        }
        Ok(builder)
    }
}

fn whole_key(place: &str, parts: [Option<&str>; 3]) -> Result<Option<AwsCredential>> {
    let parts = parts.map(|part| part.map(|text| text.trim().to_owned()));
    // They go into headers, where the library takes anything else for a bug.
    let is_text = [&parts[0], &parts[2]].into_iter().flatten().all(|part| part.chars().all(|c| c.is_ascii_graphic()));
    match parts {
        [Some(key_id), Some(secret_key), token] if is_text => Ok(Some(AwsCredential { key_id, secret_key, token })),
        [None, None, _] => Ok(None),
        _ => Err(Error::settings(
            format!("the key for S3 in {place} lacks a part, or has a character that no key has"),
            "give both the access key's id and its secret",
        )),
    }
}

/// The endpoint, with the bucket in front of its host if it goes there.
fn address(endpoint: &str, bucket: Option<&str>) -> Result<String> {
    let bad = || {
        let fix = "write target.s3.endpoint as https://host:port; one that has an IP address needs path_style";
        Error::settings("the endpoint of S3 is not a plain http or https URL", fix)
    };
    let mut url = Url::parse(endpoint).map_err(|_| bad())?;
    let has_more = url.authority().contains('@') || url.query().is_some() || url.fragment().is_some();
    if has_more || !["http", "https"].contains(&url.scheme()) {
        return Err(bad());
    }
    if let Some(bucket) = bucket {
        let host = format!("{bucket}.{}", url.domain().ok_or_else(bad)?);
        url.set_host(Some(&host)).map_err(|_| bad())?;
    }
    Ok(url.as_str().trim_end_matches('/').into())
}
