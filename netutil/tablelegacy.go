package netutil

import (
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readLegacyTable returns the table's entries in the kernel's encoding, or nil.
func (c Chain) readLegacyTable() []byte {
	// IPT_SO_GET_INFO and IPT_SO_GET_ENTRIES, and the offsets in their structures.
	const (
		getInfo, getEntries  = 64, 65
		infoSize, infoLength = 84, 80
		entriesLength        = 32
		entriesHeader        = 32 + unsafe.Alignof(uint64(0))
	)
	if !c.legacyTableLoaded() {
		return nil
	}
	domain, level := unix.AF_INET, unix.SOL_IP
	if c.IPv6 {
		domain, level = unix.AF_INET6, unix.SOL_IPV6
	}
	fd, err := unix.Socket(domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	info := make([]byte, infoSize)
	copy(info, c.Table)
	if !getsockopt(fd, level, getInfo, info) {
		return nil
	}
	entries := make([]byte, int(entriesHeader)+int(binary.NativeEndian.Uint32(info[infoLength:])))
	copy(entries, c.Table)
	copy(entries[entriesLength:], info[infoLength:])
	if !getsockopt(fd, level, getEntries, entries) {
		return nil
	}
	return entries[entriesHeader:]
}

// legacyTableLoaded reports whether the table is loaded. Check first: asking the kernel for a table loads its module.
func (c Chain) legacyTableLoaded() bool {
	names := "/proc/thread-self/net/ip_tables_names"
	if c.IPv6 {
		names = "/proc/thread-self/net/ip6_tables_names"
	}
	loaded, _ := os.ReadFile(names)
	return slices.Contains(strings.Fields(string(loaded)), c.Table)
}

func getsockopt(fd, level, option int, buffer []byte) bool {
	length := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&length)), 0)
	return errno == 0
}

// legacyChainNames returns the chains that are not built in. Each starts with an entry whose target is ERROR, and holds its name.
func legacyChainNames(entries []byte, ipv6 bool) (names []string) {
	const targetName, targetData = 2, 32 // in xt_entry_target
	offsets := 88                        // of target_offset and next_offset, in ipt_entry
	if ipv6 {
		offsets = 140
	}
	for len(entries) >= offsets+4 {
		target, next := int(binary.NativeEndian.Uint16(entries[offsets:])), int(binary.NativeEndian.Uint16(entries[offsets+2:]))
		if next > len(entries) || target+targetData > next {
			break
		}
		name := unix.ByteSliceToString(entries[target+targetData : next])
		if unix.ByteSliceToString(entries[target+targetName:next]) == "ERROR" && name != "ERROR" { // that one ends the table
			names = append(names, name)
		}
		entries = entries[next:]
	}
	return names
}
