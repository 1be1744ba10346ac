package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"net"

	"github.com/vishvananda/netlink"
)

const sleevePort = 6783

// startSleeve holds the router's UDP port. With a password it carries the segment too, encrypted, and only while the process runs.
func startSleeve(peers []string, password string) error {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: sleevePort})
	if err != nil {
		return err
	}
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: "sleeve"}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI,
		Queues: 1, NonPersist: true,
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return err
	}
	if password != "" {
		if _, err := sh("ip link set sleeve mtu 1376 master datapath up"); err != nil {
			return err
		}
	}
	key := sha256.Sum256([]byte(password))
	block, _ := aes.NewCipher(key[:]) // the key has a valid size
	box, _ := cipher.NewGCMWithRandomNonce(block)
	go func() {
		for frame := make([]byte, 1<<16); ; {
			n, _ := tap.Fds[0].Read(frame)
			for _, peer := range peers {
				_, _ = conn.WriteToUDP(box.Seal(nil, nil, frame[:n], nil), &net.UDPAddr{IP: net.ParseIP(peer), Port: sleevePort})
			}
		}
	}()
	go func() {
		for packet := make([]byte, 1<<16); ; {
			n, _ := conn.Read(packet)
			if frame, err := box.Open(nil, nil, packet[:n], nil); err == nil {
				_, _ = tap.Fds[0].Write(frame) // a frame may be lost
			}
		}
	}()
	return nil
}
