module github.com/weir/weir

go 1.27.0

require (
	github.com/dunglas/httpsfv v1.1.2
	github.com/loov/hrtime v1.0.3
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.6
	golang.org/x/net v0.65.0
	golang.org/x/sys v0.51.0
)
