# Downloading from Maven Central. No publishing.
ruleset "maven" {
  allow "maven-central" {
    hosts   = ["repo.maven.apache.org", "repo1.maven.org"]
    ports   = [443]
    methods = ["GET", "HEAD"]
    paths   = ["/maven2/**"]
  }
}

test "a jar" {
  ruleset = "maven"
  request = "GET https://repo.maven.apache.org/maven2/org/slf4j/slf4j-api/2.0.9/slf4j-api-2.0.9.jar"
  expect  = "allow"
}

test "deploying" {
  ruleset = "maven"
  request = "PUT https://repo.maven.apache.org/maven2/org/slf4j/slf4j-api/2.0.9/slf4j-api-2.0.9.jar"
  expect  = "deny"
}

test "publishing" {
  ruleset = "maven"
  request = "POST https://central.sonatype.com/api/v1/publisher/upload"
  expect  = "deny"
}
