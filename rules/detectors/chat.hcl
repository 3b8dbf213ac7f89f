# Chat, mail and workplace services.

detector "slack-token" {
  description = "a Slack token"
  pattern     = "xox[bpa]-(?:[0-9]{1,14}-){2,3}[A-Za-z0-9]{24,}"
  entropy     = 3
}

detector "slack-app-token" {
  description = "a Slack app token"
  pattern     = "xapp-[0-9]-[A-Z0-9]{9,12}-[0-9]{10,14}-[0-9a-f]{64}"
  entropy     = 3
}

detector "slack-refresh-token" {
  description = "a Slack refresh or configuration token"
  pattern     = "xoxe(?:\\.xox[bp])?-[0-9]-[A-Za-z0-9]{140,}"
  entropy     = 3
}

detector "slack-webhook" {
  description = "a Slack webhook"
  pattern     = "hooks\\.slack\\.com/services/T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/[A-Za-z0-9]{24}"
  entropy     = 3
}

detector "discord-webhook" {
  description = "a Discord webhook"
  pattern     = "discord(?:app)?\\.com/api/webhooks/[0-9]{17,20}/[A-Za-z0-9_-]{60,68}"
  entropy     = 3
}

# The bot's number stands before it. Telegram's own example is left out.
detector "telegram-token" {
  description = "a Telegram bot token"
  pattern     = ":AA[E-H][A-Za-z0-9_-]{32}"
  entropy     = 4
  except      = "^:AAHdqTcvCH1vGWJx"
}

detector "twilio-key" {
  description = "a Twilio API key id"
  pattern     = "SK[0-9a-f]{32}"
  precise     = false
  alone       = true
  entropy     = 3
}

detector "sendgrid-key" {
  description = "a SendGrid key"
  pattern     = "SG\\.[A-Za-z0-9_-]{22}\\.[A-Za-z0-9_-]{43}"
  entropy     = 4.6
}

detector "mailgun-key" {
  description = "a Mailgun key"
  pattern     = "key-[0-9a-f]{32}"
  precise     = false
  alone       = true
  entropy     = 3
}

detector "brevo-key" {
  description = "a Brevo key"
  pattern     = "xkeysib-[0-9a-f]{64}-[A-Za-z0-9]{16}"
  entropy     = 3
}

detector "linear-key" {
  description = "a Linear key"
  pattern     = "lin_api_[A-Za-z0-9]{40}"
  entropy     = 3
}

detector "notion-token" {
  description = "a Notion token"
  pattern     = "ntn_[0-9]{11}[A-Za-z0-9]{35}"
  entropy     = 3
}

detector "figma-token" {
  description = "a Figma token"
  pattern     = "figd_[A-Za-z0-9_-]{40}"
  entropy     = 3
}

detector "hubspot-token" {
  description = "a HubSpot token"
  pattern     = "pat-(?:na|eu)[0-9]-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
  entropy     = 3
}
