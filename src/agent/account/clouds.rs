//! The variables by which each cloud's own libraries choose an account.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CloudProvider {
    Aws,
    Google,
    Azure,
}

impl CloudProvider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Google => "Google Cloud",
            Self::Azure => "Azure",
        }
    }

    /// None of these variables holds a secret.
    #[rustfmt::skip]
    pub fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Aws => &[
                "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE",
                "AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE",
                "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
                "AWS_USE_FIPS_ENDPOINT", "AWS_CA_BUNDLE", "AWS_EC2_METADATA_DISABLED",
            ],
            Self::Google => &[
                "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GCLOUD_PROJECT",
                "GOOGLE_CLOUD_QUOTA_PROJECT", "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION",
                "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG",
            ],
            Self::Azure => &[
                "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CONFIG_DIR", "AZURE_RESOURCE_NAME",
                "AZURE_FEDERATED_TOKEN_FILE",
            ],
        }
    }

    /// Like any key, these secrets are passed only when the user names them.
    #[rustfmt::skip]
    pub fn secrets(self) -> &'static [&'static str] {
        match self {
            Self::Aws => &[
                "AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                "AWS_SESSION_TOKEN", "ANTHROPIC_AWS_API_KEY",
            ],
            Self::Google => &["GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN"],
            Self::Azure => &[
                "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN", "AZURE_CLIENT_SECRET",
                "AZURE_API_KEY",
            ],
        }
    }
}
