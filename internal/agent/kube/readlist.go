package kube

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	protobufMagic = "k8s\x00"
	// maxItemSize is far above what etcd stores.
	maxItemSize = 64 << 20
)

// readList decodes a list an item at a time. Client-go would first read it all, which for Pods may be a gigabyte.
func readList(body *bufio.Reader, newObject func() runtime.Object, visit func(runtime.Object)) (version string, err error) {
	read := readJSONList
	if magic, _ := body.Peek(len(protobufMagic)); string(magic) == protobufMagic {
		read = readProtobufList
	}
	var list metav1.ListMeta
	if err := read(body, &list, newObject, visit); err != nil {
		return "", fmt.Errorf("read the list: %w", err)
	}
	return list.ResourceVersion, nil
}

// readJSONList is for our own kinds, which are small.
func readJSONList(body *bufio.Reader, meta *metav1.ListMeta, newObject func() runtime.Object, visit func(runtime.Object)) error {
	list := struct {
		Metadata *metav1.ListMeta
		Items    []json.RawMessage
	}{Metadata: meta}
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return err
	}
	for _, item := range list.Items {
		object := newObject()
		if err := json.Unmarshal(item, object); err != nil {
			return err
		}
		visit(object)
	}
	return nil
}

// readProtobufList reads a [runtime.Unknown], whose field 2 is the list. That has its metadata in field 1, and an item in each field 2.
func readProtobufList(body *bufio.Reader, meta *metav1.ListMeta, newObject func() runtime.Object, visit func(runtime.Object)) error {
	_, _ = body.Discard(len(protobufMagic)) // it has been peeked at
	number, size, err := readFieldHeader(body)
	for err == nil && number != 2 {
		if _, err = io.CopyN(io.Discard, body, size); err == nil {
			number, size, err = readFieldHeader(body)
		}
	}
	if err != nil {
		return err
	}
	rest := &io.LimitedReader{R: body, N: size}
	var data []byte
	for list := bufio.NewReader(rest); rest.N > 0 || list.Buffered() > 0; {
		if number, size, err = readFieldHeader(list); err != nil {
			return err
		} else if size > maxItemSize {
			return fmt.Errorf("an item has %d bytes", size)
		}
		data = append(data[:0], make([]byte, size)...)
		if _, err = io.ReadFull(list, data); err == nil && number == 1 {
			err = meta.Unmarshal(data)
		} else if err == nil && number == 2 {
			object := newObject()
			if err = object.(interface{ Unmarshal([]byte) error }).Unmarshal(data); err == nil {
				visit(object)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readFieldHeader reads that of a field with a length, as all fields of these two messages have.
func readFieldHeader(r io.ByteReader) (number uint64, size int64, err error) {
	const hasLength = 2
	tag, err := binary.ReadUvarint(r)
	if err != nil {
		return 0, 0, err
	}
	length, err := binary.ReadUvarint(r)
	if err == nil && (tag&7 != hasLength || int64(length) < 0) {
		err = errors.New("it is not a list")
	}
	return tag >> 3, int64(length), err
}
