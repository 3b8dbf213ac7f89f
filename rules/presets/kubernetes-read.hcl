# Reading, watching and logs, in the clusters of the policy's kubernetes credentials.
# No Secrets, token requests, impersonation, exec, attach, port-forward or proxies.
ruleset "kubernetes-read" {
  allow "kubernetes-read" {
    hosts_of = "kubernetes"
    ports    = [443, 6443, 8443, 16443]
    when = !anytrue([for name in keys(request.headers) : startswith(name, "impersonate")]) && (
      contains(["get", "list", "watch"], k8s.verb) && !contains(["", "secrets"], k8s.resource) && contains(["", "log", "scale", "status"], k8s.subresource)
      || k8s.verb == "create" && contains(["selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews"], k8s.resource)
      || k8s.verb == "get" && k8s.resource == "" && can(regex("^/(api|apis|openapi|version|healthz|livez|readyz)(/|$)", request.path))
    )
  }
}
