// scripts/pack-ui.py makes xterm.js, from whichever version the build's host has.
declare const modules: { core: any; fit: any; canvas?: any };
export default modules;
