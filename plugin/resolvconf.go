package plugin

import (
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/safefile"
)

const maxResolvConfSize = 64 << 10

// readResolvConf returns the DNS settings in the file that the key names, as host-local does.
func readResolvConf(key field) (dns types.DNS) {
	if key.text() == "" {
		return dns
	}
	data, err := safefile.Read(key.text(), maxResolvConfSize)
	if err != nil {
		key.invalid("%w", err)
	}
	for line := range strings.Lines(strings.TrimPrefix(string(data), byteOrderMark)) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			dns.Nameservers = append(dns.Nameservers, words[1])
		case "domain":
			dns.Domain = words[1]
		case "search":
			dns.Search = append(dns.Search, words[1:]...)
		case "options":
			dns.Options = append(dns.Options, words[1:]...)
		}
	}
	return dns
}
