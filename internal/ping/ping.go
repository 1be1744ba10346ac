// Package ping sends ICMP echo requests from the caller's network namespace.
package ping

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Small is a size that any path carries.
	Small = 64
	pause = 500 * time.Millisecond
)

// Until sends packets of a size, IP header included, until one is answered or patience runs out.
func Until(addr netip.Addr, size int, patience time.Duration) error {
	domain, protocol := unix.AF_INET6, unix.IPPROTO_ICMPV6
	// The kernel adds IPv6's checksum, and strips its header.
	request, reply, skip := make([]byte, size-40), byte(129), 0
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.As16()}
	if request[0] = 128; addr.Is4() {
		domain, protocol, to = unix.AF_INET, unix.IPPROTO_ICMP, &unix.SockaddrInet4{Addr: addr.As4()}
		request, reply, skip = make([]byte, size-20), 0, 20
	}
	id := uint16(rand.N(0x8000))
	if binary.BigEndian.PutUint16(request[4:], id); addr.Is4() {
		request[0] = 8
		binary.BigEndian.PutUint16(request[2:], ^(8<<8 + id))
	}
	fd, err := unix.Socket(domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := errors.Join(unix.Connect(fd, to), unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(pause))))); err != nil {
		return err
	}
	packet := make([]byte, Small)
	for deadline, next := time.Now().Add(patience), time.Now(); time.Now().Before(deadline); {
		if !time.Now().Before(next) {
			if _, err := unix.Write(fd, request); err != nil {
				return err
			}
			next = time.Now().Add(pause)
		}
		if n, _ := unix.Read(fd, packet); n >= skip+8 && packet[skip] == reply && bytes.Equal(packet[skip+4:skip+8], request[4:8]) {
			return nil
		}
	}
	return os.ErrDeadlineExceeded
}
