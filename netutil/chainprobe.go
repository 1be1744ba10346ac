package netutil

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// MissingChains returns the chains that lack a rule or the jump from their parent, or cannot be read.
// It asks the kernel, on either back end unless the chain names one: it runs no program and takes no lock.
func MissingChains(chains []Chain) []Chain {
	missing := slices.Clone(chains)
	if s, err := dial(unix.NETLINK_NETFILTER); err == nil {
		missing = slices.DeleteFunc(missing, func(c Chain) bool { return c.BackEnd != "legacy" && c.inNFTables(s) })
		s.close()
	}
	tables := legacyTables{}
	return slices.DeleteFunc(missing, func(c Chain) bool { return c.BackEnd != "nft" && tables.contain(c) })
}

// inNFTables reads only our own chain, so its cost does not grow with other programs' rules.
func (c Chain) inNFTables(s *socket) bool {
	const subsystem = unix.NFNL_SUBSYS_NFTABLES << 8
	header := &nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_IPV4}
	if c.IPv6 {
		header.NfgenFamily = unix.NFPROTO_IPV6
	}
	uses := 0 // the kernel counts the chain's rules and the jumps to it
	err := s.exchange(subsystem|unix.NFT_MSG_GETCHAIN, 0, func(payload []byte) error {
		if value := attribute(payload[nl.SizeofNfgenmsg:], unix.NFTA_CHAIN_USE); len(value) == 4 {
			uses = int(binary.BigEndian.Uint32(value))
		}
		return nil
	}, header, stringAttr(unix.NFTA_CHAIN_TABLE, c.Table), stringAttr(unix.NFTA_CHAIN_NAME, c.Name))
	if err != nil || uses <= len(c.Rules) {
		return false
	}
	var rules []string
	// Ignore errors: an incomplete dump only makes the chain count as missing.
	_ = s.exchange(subsystem|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, func(payload []byte) error {
		rules = append(rules, string(payload))
		return nil
	}, header, stringAttr(unix.NFTA_RULE_TABLE, c.Table), stringAttr(unix.NFTA_RULE_CHAIN, c.Name))
	return c.matchesRules(rules)
}

// legacyTables caches the tables of the legacy back end: the kernel returns a table only whole, and it may be megabytes.
type legacyTables map[legacyTableName][]byte

type legacyTableName struct {
	ipv6  bool
	table string
}

func (tables legacyTables) contain(c Chain) bool {
	name := legacyTableName{c.IPv6, c.Table}
	if tables[name] == nil {
		tables[name] = c.readLegacyTable()
	}
	table := tables[name]
	for _, r := range c.Rules {
		if bytes.Count(table, []byte(c.marker(r))) != 1 {
			return false
		}
	}
	return bytes.Contains(table, []byte(c.marker(c.jump())))
}

// readLegacyTable returns the table in the kernel's encoding, or nil.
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
	return entries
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
