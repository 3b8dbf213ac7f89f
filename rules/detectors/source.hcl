# Source hosting, CI and package registries.

detector "github-token" {
  description = "a GitHub token"
  pattern     = "gh[pousr]_[A-Za-z0-9]{36}"
  entropy     = 3
  checksum    = "crc32_base62"
}

detector "github-fine-grained-token" {
  description = "a fine-grained GitHub token"
  pattern     = "github_pat_[A-Za-z0-9]{22}_[A-Za-z0-9]{59}"
  entropy     = 3
}

detector "github-app-token" {
  description = "a GitHub App token"
  pattern     = "ghs_[0-9]{1,12}_eyJ[A-Za-z0-9_-]+\\.[A-Za-z0-9_-]+\\.[A-Za-z0-9_-]{40,}"
  entropy     = 3
}

detector "gitlab-token" {
  description = "a GitLab access token"
  pattern     = "glpat-[A-Za-z0-9_-]{20}"
  alone       = true
  entropy     = 3
}

detector "gitlab-routable-token" {
  description = "a GitLab token"
  pattern     = "gl(?:pat|rt|dt|agent)-[A-Za-z0-9_-]{27,300}\\.(?:[0-9a-z]{2}\\.)?[0-9a-z]{9}"
  entropy     = 3
  checksum    = "crc32_base36"
}

detector "gitlab-service-token" {
  description = "a GitLab deploy, runner or agent token"
  pattern     = "gl(?:dt|rt|ft|soat|ffct)-[A-Za-z0-9_-]{20}|glptt-[0-9a-f]{40}|glagent-[A-Za-z0-9_-]{50}|gloas-[A-Za-z0-9_-]{64}"
  alone       = true
  entropy     = 3
}

detector "atlassian-token" {
  description = "an Atlassian API token"
  pattern     = "AT[AC]TT3xFfG[A-Za-z0-9_=-]{170,}"
  entropy     = 3
}

detector "bitbucket-password" {
  description = "a Bitbucket app password"
  pattern     = "ATBB[A-Za-z0-9]{24}[0-9A-F]{8}"
  alone       = true
  entropy     = 3
}

detector "sourcegraph-token" {
  description = "a Sourcegraph token"
  pattern     = "sgp_(?:[0-9a-f]{16}_|local_)?[0-9a-f]{40}"
  entropy     = 3
}

detector "circleci-token" {
  description = "a CircleCI token"
  pattern     = "CCI(?:PAT|PRJ)_[A-Za-z0-9]{21,22}_[0-9a-f]{40}"
  entropy     = 3
}

detector "buildkite-token" {
  description = "a Buildkite token"
  pattern     = "bkua_[0-9a-f]{40}"
  entropy     = 3
}

detector "npm-token" {
  description = "an npm token"
  pattern     = "npm_[A-Za-z0-9]{36}"
  entropy     = 4
  checksum    = "crc32_base62"
}

detector "pypi-token" {
  description = "a PyPI token"
  pattern     = "pypi-AgE(?:IcHlwaS5vcmc|NdGVzdC5weXBpLm9yZw)[A-Za-z0-9_-]{50,}"
  entropy     = 3
}

detector "rubygems-key" {
  description = "a RubyGems key"
  pattern     = "rubygems_[0-9a-f]{48}"
  entropy     = 3
}

detector "nuget-key" {
  description = "a NuGet key"
  pattern     = "oy2[a-z][a-z0-9]{42}"
  alone       = true
  entropy     = 3
}

detector "clojars-token" {
  description = "a Clojars token"
  pattern     = "CLOJARS_[a-z0-9]{60}"
  entropy     = 3
}

detector "docker-token" {
  description = "a Docker Hub token"
  pattern     = "dckr_(?:pat|oat)_[A-Za-z0-9_-]{27,}"
  entropy     = 3
}

detector "artifactory-key" {
  description = "an Artifactory key"
  pattern     = "AKCp[A-Za-z0-9]{69}"
  alone       = true
  entropy     = 3
}

detector "postman-key" {
  description = "a Postman key"
  pattern     = "PMAK-[0-9a-f]{24}-[0-9a-f]{34}"
  entropy     = 3
}
