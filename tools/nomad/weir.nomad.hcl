# Weir's daemon, on every node. See docs/fleet.md.

variable "program" {
  default = "/usr/bin/weir"
}

variable "config" {
  description = "The node's settings, which have a fleet block."
  default     = "/etc/weir/weir.hcl"
}

job "weir" {
  type     = "system"
  priority = 90

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  update {
    max_parallel = 1
  }

  group "weir" {
    restart {
      attempts = 5
      interval = "1m"
      delay    = "2s"
      mode     = "delay"
    }

    # A node that Nomad cannot reach fails closed by itself, so its daemon stays.
    disconnect {
      lost_after = "168h"
      replace    = false
    }

    task "serve" {
      driver       = "raw_exec"
      kill_timeout = "30s"

      config {
        command = var.program
        args    = ["serve", "--config", var.config]
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
