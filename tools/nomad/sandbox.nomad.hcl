# One sandbox for each dispatch. See docs/fleet.md.
#
#   nomad job dispatch -meta policy=coding sandbox script.sh
#
# Nomad fixes a job's resources when it is registered, so register this file once
# for each size, under another name.

variable "program" {
  default = "/usr/bin/weir"
}

variable "socket" {
  default = "/run/weir/weir.sock"
}

variable "cpus" {
  default = 1
}

variable "mhz_per_cpu" {
  description = "What Nomad sets aside for each of the sandbox's CPUs."
  default     = 1000
}

variable "memory_mib" {
  default = 512
}

job "sandbox" {
  type = "batch"

  parameterized {
    payload       = "required"
    meta_optional = ["policy", "image", "ttl"]
  }

  meta {
    policy = ""
    image  = ""
    ttl    = "1h"
  }

  # Without this, Nomad compares only two nodes for a batch job, picked at random.
  spread {
    attribute = "${node.unique.id}"
  }

  group "sandbox" {
    # An agent's work is not safe to repeat.
    restart {
      attempts = 0
      mode     = "fail"
    }
    reschedule {
      attempts  = 0
      unlimited = false
    }
    disconnect {
      lost_after = "168h"
      replace    = false
    }

    # On a node that has just joined, the daemon may still be starting.
    task "wait" {
      driver = "raw_exec"

      lifecycle {
        hook = "prestart"
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "for i in $(seq 60); do \"$0\" ls >/dev/null 2>&1 && exit; sleep 1; done; exec \"$0\" ls", var.program]
      }

      env {
        WEIR_SOCKET = var.socket
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }

    # The daemon removes the sandbox when this task ends, however it does.
    task "run" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "20s"

      dispatch_payload {
        file = "script"
      }

      config {
        command = var.program
        args = [
          "run", "--policy=${NOMAD_META_policy}", "--image=${NOMAD_META_image}", "--ttl=${NOMAD_META_ttl}",
          "--cpus=${var.cpus}", "--memory=${var.memory_mib}MiB", "--tag=nomad.job=${NOMAD_JOB_ID}",
          "--mount=${NOMAD_TASK_DIR}/script:/run/script", "--", "sh", "/run/script",
        ]
      }

      env {
        WEIR_SOCKET = var.socket
      }

      resources {
        cpu    = var.cpus * var.mhz_per_cpu
        memory = var.memory_mib + 64
      }
    }
  }
}
