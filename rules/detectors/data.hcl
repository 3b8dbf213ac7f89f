# Private keys, databases, and guesses that fit no provider.

# Weir also knows these keys by their structure, and by their END line.
detector "private-key" {
  description = "a private key"
  pattern     = "BEGIN[ +](?:[A-Z0-9]{2,9}[ +]){0,2}PRIVATE[ +]KEY(?:[ +]BLOCK)? ?----"
  multiline   = true
  entropy     = 4
}

detector "putty-key" {
  description = "a PuTTY private key"
  pattern     = "Private-Lines:[ +][0-9]{1,3}"
  multiline   = true
  entropy     = 4
}

detector "age-key" {
  description = "an age secret key"
  pattern     = "AGE-SECRET-KEY-1[02-9AC-HJ-NP-Z]{58}"
  entropy     = 3
}

detector "databricks-token" {
  description = "a Databricks token"
  pattern     = "dapi[0-9a-f]{32}"
  alone       = true
  entropy     = 3
}

detector "planetscale-token" {
  description = "a PlanetScale token or password"
  pattern     = "pscale_(?:tkn|pw|oauth)_[A-Za-z0-9_-]{32,64}"
  entropy     = 3
}

detector "supabase-token" {
  description = "a Supabase token"
  pattern     = "sbp_[0-9a-f]{40}|sb_secret_[A-Za-z0-9_-]{31}"
  entropy     = 3
}

# Source code is full of these, so they are never refused.
detector "connection-string" {
  description = "a database URL with its password"
  pattern     = "(?:postgres(?:ql)?|mysql|mariadb|mongodb|rediss?|amqps?|mssql|sqlserver|clickhouse)(?:\\+[a-z0-9]{2,12})?://[^\\s:@/\"'\\\\]{0,64}:([^\\s@/\"'\\\\]{6,128})@"
  precise     = false
  entropy     = 2.8
  except      = "^[$<{%*\\[]|(?i)passw|pass[0-9]*$|secret|postgres"
}

detector "jwt" {
  description = "a JSON Web Token"
  pattern     = "eyJ[A-Za-z0-9_-]{12,400}\\.eyJ[A-Za-z0-9_-]{10,}\\.[A-Za-z0-9_-]{20,}"
  precise     = false
  entropy     = 3
}

detector "assigned-secret" {
  description = "a key or password"
  pattern     = "(?:_KEY|_SECRET|_TOKEN|PASSWORD|api_key|apiKey|client_secret)[\"']?[ \\t]{0,4}(?::=|=>|[:=])[ \\t]{0,4}[\"']?([A-Za-z0-9+/_-]{24,128})"
  precise     = false
  entropy     = 4.3
  except      = "^[^0-9]*$|(?:[-_][a-z]{3,}){3}[-_]"
}
