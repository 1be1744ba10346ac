package settings

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

// ownedOutsideNamespace reports whether the caller is in a user namespace that does not map the owner of dir, as a rootless
// runtime is. Such a caller cannot change that owner's network namespace, so neither the settings nor a grant concern it.
func ownedOutsideNamespace(dir string) bool {
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) != nil {
		return false
	}
	// A file that cannot be read is empty, and the answer is then no.
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	overflowUID, _ := os.ReadFile("/proc/sys/kernel/overflowuid")
	return isUnmapped(stat.Uid, string(uidMap), string(overflowUID))
}

// isUnmapped goes by the overflow UID, which the kernel shows for an unmapped owner. Where all are mapped, that is a real user.
func isUnmapped(owner uint32, uidMap, overflowUID string) bool {
	const everyUser = "4294967295"
	return uidMap != "" && !strings.Contains(uidMap, everyUser) && strconv.FormatUint(uint64(owner), 10) == strings.TrimSpace(overflowUID)
}
