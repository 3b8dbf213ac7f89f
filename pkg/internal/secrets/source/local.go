package source

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// localTTL is how long a rotated file can go unnoticed.
const localTTL = time.Second

func fromEnv(_ string, args []string) (*Ref, error) {
	return fromText(localTTL, func(context.Context) ([]byte, error) {
		value, ok := os.LookupEnv(args[0])
		if !ok {
			return nil, errors.New("the variable is not set in Weir's environment (sudo drops variables unless it is given -E)")
		}
		return []byte(value), nil
	}), nil
}

func fromFile(dir string, args []string) (*Ref, error) {
	path := args[0]
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return fromText(localTTL, func(context.Context) ([]byte, error) { return readFile(path) }), nil
}

func fromSystemd(_ string, args []string) (*Ref, error) {
	if strings.Contains(args[0], "/") {
		return nil, errors.New("the name of a systemd credential has no slash")
	}
	return fromText(localTTL, func(context.Context) ([]byte, error) {
		dir := os.Getenv("CREDENTIALS_DIRECTORY")
		if dir == "" {
			return nil, errors.New("systemd passed no credentials: add LoadCredential= to Weir's unit")
		}
		return readFile(filepath.Join(dir, args[0]))
	}), nil
}

func readFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errors.New("not a regular file")}
	}
	return io.ReadAll(io.LimitReader(f, MaxSize+1))
}
