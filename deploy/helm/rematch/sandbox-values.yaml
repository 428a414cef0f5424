# Lets replay, guide and scoring create the user namespaces of the sandbox for users' code, which the runtime's
# default seccomp and AppArmor profiles forbid. They keep user 10001, no capabilities and a read-only file system.
services:
  replay: &runs-code
    securityContext:
      seccompProfile: {type: Unconfined}
      appArmorProfile: {type: Unconfined}
  guide: *runs-code
  scoring: *runs-code
