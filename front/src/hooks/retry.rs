//! Calls in which the driver takes memory for itself, and which are made again if it finds none.
//!
//! All their arguments are integers or pointers, so each travels as one word.

macro_rules! retried {
    ($($name:ident($($argument:ident),*);)*) => {
        hooks! {$(
            fn $name($($argument: usize),*) |pass| {
                crate::release::with_room(pass)
            }
        )*}
    };
}

retried! {
    cuArrayCreate_v2(array, description);
    cuArray3DCreate_v2(array, description);
    cuMipmappedArrayCreate(array, description, levels);
    cuMemPoolCreate(pool, properties);
    cuCtxSetLimit(limit, value);
    cuStreamCreate(stream, flags);
    cuStreamCreateWithPriority(stream, flags, priority);

    cuModuleLoad(module, path);
    cuModuleLoadData(module, image);
    cuModuleLoadDataEx(module, image, count, options, values);
    cuModuleLoadFatBinary(module, image);
    cuModuleGetFunction(function, module, name);
    cuModuleGetGlobal_v2(address, bytes, module, name);
    cuLibraryLoadData(library, image, jit, jit_values, jit_count, options, values, count);
    cuLibraryLoadFromFile(library, path, jit, jit_values, jit_count, options, values, count);
    cuLibraryGetModule(module, library);
    cuLibraryGetKernel(kernel, library, name);
    cuLibraryGetGlobal(address, bytes, library, name);
    cuKernelGetFunction(function, kernel);
    cuFuncLoad(function);

    cuGraphInstantiate(executable, graph, node, log, log_size);
    cuGraphInstantiate_v2(executable, graph, node, log, log_size);
    cuGraphInstantiateWithFlags(executable, graph, flags);
    cuGraphInstantiateWithParams(executable, graph, parameters);
    cuGraphInstantiateWithParams_ptsz(executable, graph, parameters);
    cuGraphUpload(executable, stream);
    cuGraphUpload_ptsz(executable, stream);
    cuGraphLaunch(executable, stream);
    cuGraphLaunch_ptsz(executable, stream);

    cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
    cuLaunchKernel_ptsz(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
    cuLaunchKernelEx(configuration, function, parameters, extra);
    cuLaunchKernelEx_ptsz(configuration, function, parameters, extra);
    cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, parameters);
    cuLaunchCooperativeKernel_ptsz(function, gx, gy, gz, bx, by, bz, shared, stream, parameters);
}
