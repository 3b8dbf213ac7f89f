package config

import "testing"

func TestDisksLimitsFollowEachOther(t *testing.T) {
	for text, want := range map[string]Disks{
		``:                                   {8 << 30, 64 << 30, 256 << 30},
		`total = "4G"`:                       {4 << 30, 4 << 30, 4 << 30},
		`size = "100G"`:                      {100 << 30, 100 << 30, 256 << 30},
		`max_size = "1G"`:                    {1 << 30, 1 << 30, 256 << 30},
		`size = "1T"`:                        {},
		`total = 0`:                          {},
		"size = \"2G\"\nmax_size = \"1G\"\n": {},
	} {
		var got Disks
		if c, err := Parse("weir.hcl", []byte("disks {\n"+text+"\n}")); err == nil {
			got = c.Disks
		}
		if got != want {
			t.Errorf("%q gives %+v, want %+v", text, got, want)
		}
	}
}
