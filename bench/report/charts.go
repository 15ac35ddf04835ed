package main

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

var (
	blue   = color.RGBA{R: 0, G: 114, B: 178, A: 255}
	orange = color.RGBA{R: 213, G: 94, B: 0, A: 255}
	grey   = color.RGBA{R: 150, G: 150, B: 150, A: 255}

	colours = map[string]color.Color{"weir": blue, "mutex": orange, "mutex+clock": grey}
	legends = map[string]string{"weir": "weir", "mutex": "mutex", "mutex+clock": "mutex on weir's clock"}
)

// chartAlgorithms are the columns of the charts.
var chartAlgorithms = []string{"token", "sharded", "fixed", "sliding", "log"}

func init() { plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"} }

// newLinePanel returns a panel with a line for each implementation of a row.
func (r *results) newLinePanel(title string, plotted row, xLabels []string, y func(impl string, x int) float64, hasLegend bool) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Legend.Top, p.Legend.Left = title, true, true
	p.Add(plotter.NewGrid())
	for _, impl := range r.impls[plotted] {
		points := make(plotter.XYs, len(xLabels))
		for x := range xLabels {
			points[x] = plotter.XY{X: float64(x), Y: y(impl, x)}
		}
		line, dots, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", title, err)
		}
		line.Color, line.Width, dots.Color, dots.Shape = colours[impl], 2, colours[impl], draw.CircleGlyph{}
		p.Add(line, dots)
		if hasLegend {
			p.Legend.Add(legends[impl], line)
		}
	}
	p.NominalX(xLabels...)
	return p, nil
}

func (r *results) drawScaling(path string) error {
	var cpus []string
	for _, cpu := range r.cpus {
		label := strconv.Itoa(cpu)
		if cpu > r.coreCount {
			label += "*"
		}
		cpus = append(cpus, label)
	}
	var (
		panels [][]*plot.Plot
		maxY   float64
	)
	for y, outcome := range []string{"Admit", "Reject"} {
		panels = append(panels, nil)
		for x, algo := range chartAlgorithms {
			plotted := row{outcome, algo}
			p, err := r.newLinePanel(outcome+": "+algo, plotted, cpus, func(impl string, x int) float64 {
				return r.computeMedian(metric{plotted, impl, "ns/op", r.cpus[x]})
			}, x+y == 0)
			if err != nil {
				return err
			}
			panels[y], maxY = append(panels[y], p), max(maxY, p.Y.Max)
		}
		panels[y][0].Y.Label.Text = "ns per call (lower is better)"
	}
	for x := range chartAlgorithms {
		panels[1][x].X.Label.Text = "-cpu (* oversubscribed)"
		for y := range panels {
			panels[y][x].Y.Min, panels[y][x].Y.Max = 0, 1.35*maxY
		}
	}
	return savePanels(path, panels, 190, 200)
}

func (r *results) drawLatency(path string) error {
	percentiles := []string{"p50", "p99", "p99.9"}
	var panels [][]*plot.Plot
	for y, load := range []struct{ path, goroutineCount string }{{"LatencyAdmit", strconv.Itoa(r.coreCount)}, {"LatencyAmong64", "64"}} {
		panels = append(panels, nil)
		for x, algo := range chartAlgorithms {
			plotted := row{load.path, algo}
			p, err := r.newLinePanel(fmt.Sprintf("Admit: %s, %s goroutines", algo, load.goroutineCount), plotted, percentiles, func(impl string, x int) float64 {
				return max(10, r.computeMedian(metric{plotted, impl, percentiles[x] + "-ns", r.coreCount}))
			}, x+y == 0)
			if err != nil {
				return err
			}
			p.Y.Scale, p.Y.Min, p.Y.Max = plot.LogScale{}, 10, max(1e7, p.Y.Max)
			p.Y.Tick.Marker = plot.ConstantTicks{
				{Value: 10, Label: "10 ns"}, {Value: 100, Label: "100 ns"}, {Value: 1e3, Label: "1 µs"}, {Value: 1e4, Label: "10 µs"},
				{Value: 1e5, Label: "100 µs"}, {Value: 1e6, Label: "1 ms"}, {Value: 1e7, Label: "10 ms"},
			}
			panels[y] = append(panels[y], p)
		}
	}
	return savePanels(path, panels, 190, 200)
}

// savePanels draws a grid of panels, each of the given size, as a PNG file.
func savePanels(path string, panels [][]*plot.Plot, width, height vg.Length) error {
	tiles := draw.Tiles{Rows: len(panels), Cols: len(panels[0]), PadX: 10, PadY: 10, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 12}
	image := vgimg.NewWith(vgimg.UseWH(width*vg.Length(tiles.Cols), height*vg.Length(tiles.Rows)), vgimg.UseDPI(110))
	for y, canvases := range plot.Align(panels, tiles, draw.New(image)) {
		for x, canvas := range canvases {
			panels[y][x].Draw(canvas)
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(file)
	return errors.Join(err, file.Close())
}
