package main

import (
	"errors"
	"io"
)

func bootVM() (accept func() (io.ReadWriteCloser, error), err error) {
	return nil, errors.New("this build cannot boot a virtual machine")
}
