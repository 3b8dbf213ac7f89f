# Cloud, hosting and infrastructure.

detector "aws-access-key" {
  description = "an AWS access key id"
  pattern     = "(?:AKIA|ABIA|ACCA)[A-Z0-9]{16}"
  alone       = true
  entropy     = 3
}

# The exceptions are words in capitals.
detector "aws-session-key" {
  description = "a temporary AWS access key id"
  pattern     = "ASIA[A-Z2-7]{16}"
  alone       = true
  entropy     = 3
  except      = "^ASIA(?:[A-HK-P][A-Z]*$|NORTH|SOUTH|EAST|WEST|PACIFIC)"
}

detector "aws-secret-key" {
  description = "an AWS secret access key"
  pattern     = "(?:secret_access_key|SECRET_ACCESS_KEY|[Ss]ecretAccessKey)[\"']?[ \\t]{0,4}(?::=|=>|[:=])[ \\t]{0,4}[\"']?([A-Za-z0-9+/]{40})"
  entropy     = 4.2
}

# Every presigned URL carries one, and it is of no use without its key.
detector "aws-session-token" {
  description = "an AWS session token"
  pattern     = "IQoJb3JpZ2luX2Vj[A-Za-z0-9+/]{100,}"
  precise     = false
  entropy     = 3
}

detector "aws-bedrock-key" {
  description = "an Amazon Bedrock API key"
  pattern     = "ABSKQmVkcm9ja0FQSUtleS[A-Za-z0-9+/]{60,}"
  entropy     = 3
}

detector "google-api-key" {
  description = "a Google API key"
  pattern     = "AIza[A-Za-z0-9_-]{35}"
  alone       = true
  entropy     = 3
}

detector "google-oauth-secret" {
  description = "a Google OAuth client secret"
  pattern     = "GOCSPX-[A-Za-z0-9_-]{28}"
  entropy     = 3
}

detector "google-access-token" {
  description = "a Google access token"
  pattern     = "ya29\\.(?:[a-z]\\.)?[A-Za-z0-9_-]{60,}"
  entropy     = 3
}

# The storage and Cosmos DB emulators have published keys.
detector "azure-storage-key" {
  description = "an Azure storage account key"
  pattern     = "AccountKey=([A-Za-z0-9+/]{86}==)"
  entropy     = 3
  except      = "^(?:Eby8vdM02xNOcqFl|C2y6yDjf5/R)"
}

detector "azure-shared-access-key" {
  description = "an Azure shared access key"
  pattern     = "SharedAccessKey=([A-Za-z0-9+/]{43}=)"
  entropy     = 3
}

detector "azure-client-secret" {
  description = "a Microsoft Entra client secret"
  pattern     = "[78]Q~[A-Za-z0-9_~.-]{31,34}"
  precise     = false
  entropy     = 4.2
}

detector "alibaba-access-key" {
  description = "an Alibaba Cloud access key id"
  pattern     = "LTAI[A-Za-z0-9]{20}"
  precise     = false
  alone       = true
  entropy     = 3
}

detector "digitalocean-token" {
  description = "a DigitalOcean token"
  pattern     = "do[por]_v1_[0-9a-f]{64}"
  entropy     = 3
}

detector "cloudflare-origin-key" {
  description = "a Cloudflare Origin CA key"
  pattern     = "v1\\.0-[0-9a-f]{24}-[0-9a-f]{146}"
  entropy     = 3
}

detector "fly-token" {
  description = "a Fly.io token"
  pattern     = "fm[12][ar]?_[A-Za-z0-9+/]{100,}|fo1_[A-Za-z0-9_-]{43}"
  alone       = true
  entropy     = 3
}

detector "heroku-key" {
  description = "a Heroku API key"
  pattern     = "HRKU-[A-Za-z0-9_-]{36,60}"
  entropy     = 3
}

detector "netlify-token" {
  description = "a Netlify token"
  pattern     = "nfp_[A-Za-z0-9]{36}"
  alone       = true
  entropy     = 3
}

detector "vercel-token" {
  description = "a Vercel token"
  pattern     = "vc[piark]_[A-Za-z0-9]{56}"
  alone       = true
  entropy     = 3
}

detector "vault-token" {
  description = "a Vault token"
  pattern     = "hv[sbr]\\.[A-Za-z0-9_-]{24,}"
  entropy     = 4.2
  except      = "^hv.\\.[A-Za-z_]*$"
}

detector "terraform-token" {
  description = "an HCP Terraform token"
  pattern     = "\\.atlasv1\\.[A-Za-z0-9_-]{60,}"
  entropy     = 3
}

detector "pulumi-token" {
  description = "a Pulumi token"
  pattern     = "pul-[0-9a-f]{40}"
  entropy     = 3
}

detector "doppler-token" {
  description = "a Doppler token"
  pattern     = "dp\\.(?:pt|ct|sa|scim|audit|st(?:\\.[a-z0-9_-]{2,35})?)\\.[A-Za-z0-9]{40,44}"
  entropy     = 3
}

detector "tailscale-key" {
  description = "a Tailscale key"
  pattern     = "tskey-(?:auth|api|client|scim|webhook)-[A-Za-z0-9]{8,20}-[A-Za-z0-9]{24,}"
  entropy     = 3
}

detector "onepassword-token" {
  description = "a 1Password service account token"
  pattern     = "ops_eyJ[A-Za-z0-9+/]{200,}"
  entropy     = 3
}

detector "grafana-token" {
  description = "a Grafana service account token"
  pattern     = "glsa_[A-Za-z0-9]{32}_[0-9a-fA-F]{8}"
  entropy     = 3
}

detector "grafana-cloud-token" {
  description = "a Grafana Cloud token"
  pattern     = "glc_eyJ[A-Za-z0-9+/]{40,}"
  entropy     = 3
}

detector "sentry-token" {
  description = "a Sentry token"
  pattern     = "sntry[ua]_[0-9a-f]{64}|sntrys_eyJ[A-Za-z0-9+/=]{40,}_[A-Za-z0-9+/]{43}"
  entropy     = 3
}

detector "newrelic-key" {
  description = "a New Relic user key"
  pattern     = "NRAK-[A-Z0-9]{27}"
  entropy     = 3
}

detector "dynatrace-token" {
  description = "a Dynatrace token"
  pattern     = "dt0[cs][0-9]{2}\\.[A-Z0-9]{24}\\.[A-Z0-9]{64}"
  entropy     = 3
}
