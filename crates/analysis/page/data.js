// The data that `src/render/page` embeds in the page, and its types.

/**
 * @template T
 * @typedef {{entries: T[], leftOut: string[]}} Section `leftOut` says what the section omits.
 */
/**
 * @typedef {"finding" | "sample" | "process" | "launch" | "event" | "file" | "line" | "item" | "rank" | "search"} RouteKey
 * @typedef {Partial<Record<RouteKey, string | number | null>>} Route The target of a link.
 * @typedef {"error" | "warning" | "pass" | "info"} Tone
 *
 * @typedef {{label: string, program: string, end: string, tone: Tone, errors: number[], errorCount: number}} Process
 * @typedef {{command: string, verdict: string, tone: Tone, coverage: string, processes: Section<Process>}} Header
 * @typedef {{lines: string[], tone: Tone, routes: Route[], wait?: {process: string, label: string}}} Card
 *
 * @typedef {{range: [offset: number[], size: number[]] | null, points: number[][], caption: string}} WorkItemMap
 * @typedef {{launchesPerBin: number, lastLaunch: number, peak: string, bounds: [Route, Route] | null}} HistoryScale
 * @typedef {Section<[bin: number, count: number]> & HistoryScale} LaunchHistory
 * @typedef {Section<[process: string, launch: number | null, cells: string[]]> & {heading: string[]}} SampleTable
 * @typedef {{maps: Section<WorkItemMap>, history: LaunchHistory, samples: SampleTable}} Evidence
 * @typedef {{lines: string[], tone: Tone, site: Route} & Evidence} KernelError
 *
 * @typedef {[errors: string, warnings: string, traces: string, silentCheckCount: number, hasFault: boolean]} Marks
 * @typedef {[number: number, text: string, marks?: Marks]} SourceLine
 * @typedef {{id: number, name: string, lines: Section<SourceLine>}} Source
 *
 * @typedef {[label: number, errorIndex: number | null, count: string]} CommandError A label is an index into `strings`.
 * @typedef {[event: number, name: number, description: number, waitNs: number, waitsFor: number[], CommandError[]]} Command
 * @typedef {[countsBySeverity: number[], busyNs: number]} MergedCommands
 * @typedef {[times: number[] | null, launches: number[] | null, severity: number, Command | MergedCommands]} EncodedBar
 * @typedef {{process: string, processLabel: string, label: string, ended: EncodedBar[], unfinished: EncodedBar[]}} Queue
 *
 * @typedef {[position: number, stage: string, values: string[][], message: string | null, process: string,
 *   launch: number | null, kernel: string, workItem: string, location: string, file: number, line: number,
 *   isMarked: number]} TraceRecord
 * @typedef {"traced-and-named" | "traced" | "first-value" | "work-item-id"} Relation
 * @typedef {[errorIndex: number, sampleIndex: number, Relation]} SampleReference
 * @typedef {{item: string, rank: number | null, recordCount: number, samples: SampleReference[]}} ItemSummary
 * @typedef {Section<TraceRecord> & ItemSummary} ItemTrace
 */

/**
 * @type {{header: Header, errors: Section<KernelError>, sources: Section<Source>, itemTraces: Section<ItemTrace>,
 *   cards: {beforeErrors: Section<Card>[], afterErrors: Section<Card>[], timings: Section<Card>},
 *   queues: Section<Queue> & {strings: string[]}}}
 */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");
