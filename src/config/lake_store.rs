//! The `[target.s3]`, `[target.hdfs]` and `[target.kerberos]` sections.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Secret, units};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct S3 {
    /// The URL of a server that is compatible with S3. Unset: `AWS_ENDPOINT_URL`, the profile's, or else Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region. Unset: `AWS_REGION`, the profile's, or else `us-east-1`.
    pub region: Option<String>,
    /// The access key. Unset: it is looked for where AWS's own tools look.
    pub access_key_id: Option<String>,
    /// That key's secret.
    pub secret_access_key: Option<Secret>,
    /// The token that goes with a temporary key.
    pub session_token: Option<Secret>,
    /// A profile of `~/.aws/credentials` and `~/.aws/config`. Unset: `AWS_PROFILE`, or else `default`.
    pub profile: Option<String>,
    /// Name the bucket in the path of a request, and not in its host. Unset: yes with an endpoint, and for a bucket with
    /// a dot in its name.
    pub path_style: Option<bool>,
    /// The certificates, as PEM, that vouch for the server, beside the system's. Unset: `AWS_CA_BUNDLE`.
    pub ca_file: Option<PathBuf>,
    /// The KMS key with which the server encrypts new files. Unset: the bucket's default encryption.
    pub kms_key_id: Option<String>,
    /// How long the server may take to answer a request, which carries up to 8MiB.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub timeout: Duration,
}

impl Default for S3 {
    fn default() -> Self {
        Self {
            endpoint: None,
            region: None,
            access_key_id: None,
            secret_access_key: None,
            session_token: None,
            profile: None,
            path_style: None,
            ca_file: None,
            kms_key_id: None,
            timeout: TIMEOUT,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Hdfs {
    /// The folder of `core-site.xml` and `hdfs-site.xml`. Unset: `HADOOP_CONF_DIR`, or else `$HADOOP_HOME/etc/hadoop`.
    pub conf_dir: Option<PathBuf>,
    /// Hadoop properties, which win over those files.
    pub properties: BTreeMap<String, String>,
    /// The user to act as. Unset: `HADOOP_USER_NAME`, the Kerberos principal, or else the system's user.
    pub user: Option<String>,
    /// How long the cluster may take for one step, which carries up to 8MiB.
    #[serde(with = "units::duration")]
    #[schemars(with = "String", extend("format" = "duration"))]
    pub timeout: Duration,
}

impl Default for Hdfs {
    fn default() -> Self {
        Self { conf_dir: None, properties: BTreeMap::new(), user: None, timeout: TIMEOUT }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Kerberos {
    /// Who logs in to HDFS and the metastore. Unset: the owner of the ticket cache, as `kinit` has left it.
    pub principal: Option<String>,
    /// That principal's keys, with which tickets are fetched and renewed.
    pub keytab: Option<PathBuf>,
    /// The metastore's principal, such as `hive/_HOST@EXAMPLE.COM`. Unset: the metastore is used without Kerberos.
    pub hive_principal: Option<String>,
}
